#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "stoker/storage/file_system.h"

namespace stoker::fuzz {

// A disk in memory, whose files hold up to 4 MiB. A folder exists while it holds a file, and every
// lock is granted. Threads may share it, but not a file that is being written.
class MemoryFiles final : public FileSystem {
 public:
  // The same one each time, emptied: a thread that the last input has abandoned may still use it.
  static MemoryFiles& fresh();

  // Of a file, which is made if it is missing.
  std::string& content(const std::string& path) { return *find(path, true); }

  std::unique_ptr<ReadableFile> open(const std::string& path) override;
  FileStatus status(const std::string& path) override;
  FileStatus current_status(const std::string& path) override { return status(path); }
  DiskSpace space(const std::string& /*path*/) override { return {1 << 30, 1 << 30}; }
  Mount mount(const std::string& /*path*/) override { return {}; }
  std::vector<FolderEntry> list(const std::string& folder) override;

  std::unique_ptr<WritableFile> create(const std::string& path) override;
  std::unique_ptr<SharedFile> open_shared(const std::string& path) override;
  void create_folder(const std::string& /*path*/) override {}
  void create_private_folder(const std::string& /*path*/) override {}
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_folder(const std::string& /*path*/) override {}
  std::unique_ptr<FileLock> try_lock(const std::string& /*path*/) override {
    return std::make_unique<FileLock>();
  }

 private:
  std::shared_ptr<std::string> find(const std::string& path, bool may_create);

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<std::string>> files_;  // guarded by mutex_
};

}  // namespace stoker::fuzz

#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "stoker/storage/file_system.h"

namespace stoker::test {

// The system's files, with a hook before each request that may count it or throw. A base for files
// that answer differently; a test that only needs the hook takes WatchedFiles.
class HookedFiles : public FileSystem {
 public:
  // `request` is the method's name. Called from any thread that uses the files.
  using Hook = std::function<void(std::string_view request, const std::string& path)>;

  explicit HookedFiles(Hook hook) : hook_(std::move(hook)) {}

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return std::make_unique<Readable>(*this, path, after("open", path).open(path));
  }
  FileStatus status(const std::string& path) override { return after("status", path).status(path); }
  FileStatus current_status(const std::string& path) override {
    return after("status", path).current_status(path);
  }
  DiskSpace space(const std::string& path) override { return after("space", path).space(path); }
  Mount mount(const std::string& path) override { return system_files().mount(path); }
  std::vector<FolderEntry> list(const std::string& path) override {
    return after("list", path).list(path);
  }
  std::unique_ptr<WritableFile> create(const std::string& path) override {
    return std::make_unique<Writable>(*this, path, after("create", path).create(path));
  }
  std::unique_ptr<SharedFile> open_shared(const std::string& path) override {
    return std::make_unique<Shared>(*this, path, after("open_shared", path).open_shared(path));
  }
  void create_private_folder(const std::string& path) override {
    after("create_folder", path).create_private_folder(path);
  }
  void create_folder(const std::string& path) override {
    after("create_folder", path).create_folder(path);
  }
  void rename(const std::string& from, const std::string& to) override {
    after("rename", to).rename(from, to);
  }
  void remove(const std::string& path) override { after("remove", path).remove(path); }
  void sync_folder(const std::string& path) override {
    after("sync_folder", path).sync_folder(path);
  }
  std::unique_ptr<FileLock> try_lock(const std::string& path) override {
    return after("try_lock", path).try_lock(path);
  }

 private:
  class Readable final : public ReadableFile {
   public:
    Readable(HookedFiles& files, std::string path, std::unique_ptr<ReadableFile> file)
        : files_(files), path_(std::move(path)), file_(std::move(file)) {}

    FileStamp stamp() const override { return file_->stamp(); }
    FileStamp stamp_now() const override { return file_->stamp_now(); }
    size_t read(uint64_t offset, std::span<uint8_t> out) const override {
      files_.hook_("read", path_);
      return file_->read(offset, out);
    }

   private:
    HookedFiles& files_;
    std::string path_;
    std::unique_ptr<ReadableFile> file_;
  };

  class Writable final : public WritableFile {
   public:
    Writable(HookedFiles& files, std::string path, std::unique_ptr<WritableFile> file)
        : files_(files), path_(std::move(path)), file_(std::move(file)) {}

    void append(ByteView bytes) override {
      files_.hook_("append", path_);
      file_->append(bytes);
    }
    void finish() override {
      files_.hook_("finish", path_);
      file_->finish();
    }

   private:
    HookedFiles& files_;
    std::string path_;
    std::unique_ptr<WritableFile> file_;
  };

  class Shared final : public SharedFile {
   public:
    Shared(HookedFiles& files, std::string path, std::unique_ptr<SharedFile> file)
        : files_(files), path_(std::move(path)), file_(std::move(file)) {}

    uint64_t size() const override { return after("size").size(); }
    size_t read(uint64_t offset, std::span<uint8_t> out) const override {
      return after("read").read(offset, out);
    }
    void write(uint64_t offset, ByteView bytes) override { after("write").write(offset, bytes); }
    void truncate(uint64_t size) override { after("truncate").truncate(size); }
    uint64_t discard(uint64_t offset, uint64_t size) override {
      return after("discard").discard(offset, size);
    }

   private:
    SharedFile& after(std::string_view request) const {
      files_.hook_(request, path_);
      return *file_;
    }

    HookedFiles& files_;
    std::string path_;
    std::unique_ptr<SharedFile> file_;
  };

  FileSystem& after(std::string_view request, const std::string& path) {
    hook_(request, path);
    return system_files();
  }

  Hook hook_;
};

// Keeps the files until the process ends. Stoker abandons threads that are slow to stop, so one may
// use a test's files after the test.
template <class Files>
Files& kept_for_good(std::unique_ptr<Files> files) {
  static auto* const kept = new std::vector<std::unique_ptr<Files>>;
  return *kept->emplace_back(std::move(files));
}

// HookedFiles that any thread may outlive. The hook may refer to whatever lives longer than this
// object, whose destructor waits for the calls under way and lets no further one through.
class WatchedFiles {
 public:
  explicit WatchedFiles(HookedFiles::Hook hook)
      : link_(std::make_shared<Link>()),
        files_(kept_for_good(std::make_unique<HookedFiles>(
            [link = link_](std::string_view request, const std::string& path) {
              const std::shared_lock lock(link->mutex);
              if (link->hook) link->hook(request, path);
            }))) {
    link_->hook = std::move(hook);
  }
  WatchedFiles(const WatchedFiles&) = delete;
  ~WatchedFiles() {
    const std::lock_guard lock(link_->mutex);
    link_->hook = nullptr;
  }

  operator FileSystem&() const { return files_; }  // NOLINT(google-explicit-constructor)

 private:
  struct Link {
    std::shared_mutex mutex;
    HookedFiles::Hook hook;  // guarded by mutex
  };

  const std::shared_ptr<Link> link_;
  FileSystem& files_;
};

// The message of the `Exception` that `action` throws; empty if it throws none.
template <class Exception>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return {};
}

}  // namespace stoker::test

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "stoker/storage/file_system.h"

namespace stoker {

// Throws UsageError unless a pack may be written at `path`: it is missing, an empty folder, or
// holds only what an interrupted packing left. Changes nothing.
void check_pack_destination(const std::string& path, FileSystem& files = system_files());

// The folder of a pack that is being written, kept from other packers. Unless it is committed, the
// destructor removes what was written; after a kill, the next PackFolder does.
class PackFolder {
 public:
  // Throws as check_pack_destination() does, also if another packer is at work there.
  PackFolder(FileSystem& files, const std::string& path);
  PackFolder(const PackFolder&) = delete;
  PackFolder& operator=(const PackFolder&) = delete;
  ~PackFolder();

  std::string path_of(std::string_view name) const;

  // Makes it a pack in one step. All other files must be on the disk.
  void commit(std::string_view manifest);

 private:
  void remove_written_files();
  void unlock();

  FileSystem& files_;
  std::string path_;
  bool created_ = false;
  bool committed_ = false;
  std::unique_ptr<FileLock> lock_;
};

}  // namespace stoker

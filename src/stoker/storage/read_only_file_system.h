// All that reading a dataset asks of its storage. Every failure is an IoError that names the path.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"
#include "stoker/os/mount.h"

namespace stoker {

enum class FileKind : uint8_t { kMissing, kFile, kFolder, kLink, kOther, kUnknown };

// Equal for all paths that lead to one file.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;

  auto operator<=>(const FileId&) const = default;
};

// A file's size and times. Once a stamp is settled (stamp.h), it differs after any change to the
// file, or to a folder's entries.
struct FileStamp {
  uint64_t size = 0;
  int64_t modified = 0;  // nanoseconds since 1970; programs can set it
  int64_t changed = 0;   // the same, but only the system sets it
  // Tells apart files that were written within one tick. 0 where the number may not last.
  uint64_t inode = 0;

  bool operator==(const FileStamp&) const = default;
};

// What a path leads to, through any links: never kLink or kUnknown.
struct FileStatus {
  FileKind kind = FileKind::kMissing;
  FileId id;
  FileStamp stamp = {};
};

struct FolderEntry {
  std::string name;
  FileKind kind = FileKind::kUnknown;  // as far as the folder itself tells
};

// Thrown by a read of an object that a bucket or a web server has replaced since it was opened.
class FileReplaced : public IoError {
 public:
  using IoError::IoError;
};

// Any number of threads may read at once.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  // The file's stamp when it was opened.
  virtual FileStamp stamp() const = 0;
  uint64_t size() const { return stamp().size; }
  // The file's current stamp. A network file system usually answers from its attribute cache.
  virtual FileStamp stamp_now() const = 0;
  // Returns how many bytes it read, which is less than `out` holds only at the file's end.
  virtual size_t read(uint64_t offset, std::span<uint8_t> out) const = 0;
  // Turns off the read-ahead of the operating system for this file. Call it before any read.
  virtual void expect_scattered_reads() {}
};

// Thread-safe. It must outlive the files that it opens.
class ReadOnlyFileSystem {
 public:
  virtual ~ReadOnlyFileSystem() = default;

  // Refuses anything but a regular file, without waiting for a pipe or a device.
  virtual std::unique_ptr<ReadableFile> open(const std::string& path) = 0;
  // The kind is kMissing also for a link that leads nowhere.
  virtual FileStatus status(const std::string& path) = 0;
  // The entries of a folder in any order, without "." and "..".
  virtual std::vector<FolderEntry> list(const std::string& folder) = 0;

  // Like status(), but bypasses the attribute cache of a network file system.
  virtual FileStatus current_status(const std::string& path) { return status(path); }
  // Replaces `out` with the whole file and returns its settled stamp, on storage where that takes
  // fewer requests than open() and a read. Elsewhere it does nothing and returns nothing. Throws
  // DataError if the file is over `max_size`.
  virtual std::optional<FileStamp> fetch(const std::string& /*path*/, uint64_t /*max_size*/,
                                         Bytes& /*out*/) {
    return std::nullopt;
  }
  // The mounted file system that `path` leads to, through any links. Empty if there is none.
  virtual Mount mount(const std::string& /*path*/) { return {}; }
};

// Replaces `out` with the whole file. Throws DataError if that is over `max_size`.
void read_file(ReadOnlyFileSystem& files, const std::string& path, uint64_t max_size, Bytes& out);

}  // namespace stoker

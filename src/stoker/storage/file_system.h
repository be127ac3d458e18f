// Files behind an interface, so that tests can make any request fail. Every failure is an IoError
// that names the path.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "stoker/base/bytes.h"

namespace stoker {

enum class FileKind : uint8_t { kMissing, kFile, kFolder, kLink, kOther, kUnknown };

// Equal for all paths that lead to one file.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;

  auto operator<=>(const FileId&) const = default;
};

// What a path leads to, through any links: never kLink or kUnknown.
struct FileStatus {
  FileKind kind = FileKind::kMissing;
  FileId id;
};

struct FolderEntry {
  std::string name;
  FileKind kind = FileKind::kUnknown;  // as far as the folder itself tells
};

// Any number of threads may read at once.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  // As it was when the file was opened.
  virtual uint64_t size() const = 0;
  // Returns how many bytes it read, which is less than `out` holds only at the file's end.
  virtual size_t read(uint64_t offset, std::span<uint8_t> out) const = 0;
};

// For one thread. Not buffered.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  virtual void append(ByteView bytes) = 0;
  // Waits until the content is on the disk, and closes the file. Without this call it may be lost.
  virtual void finish() = 0;
};

// Held until it is destroyed or the process ends.
class FileLock {
 public:
  virtual ~FileLock() = default;
};

// Thread-safe. It must outlive the files that it opens.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  // Refuses anything but a regular file, without waiting for a pipe or a device.
  virtual std::unique_ptr<ReadableFile> open(const std::string& path) = 0;
  // kMissing also for a link that leads nowhere.
  virtual FileStatus status(const std::string& path) = 0;
  // In any order, without "." and "..".
  virtual std::vector<FolderEntry> list(const std::string& folder) = 0;

  // Refuses a path that exists.
  virtual std::unique_ptr<WritableFile> create(const std::string& path) = 0;
  // Makes the missing parents too. The folder may exist.
  virtual void create_folder(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  // A file or an empty folder.
  virtual void remove(const std::string& path) = 0;
  // Waits until the folder's entries are on the disk.
  virtual void sync_folder(const std::string& path) = 0;
  // Creates the file if it is missing. Null if another holds the lock. Always granted where the
  // file system has no locks.
  virtual std::unique_ptr<FileLock> try_lock(const std::string& path) = 0;
};

// The operating system's. Never destroyed, so a thread may use it while the process exits.
FileSystem& system_files();

// Replaces `out` with the whole file. Throws DataError if that is over `max_size`.
void read_file(FileSystem& files, const std::string& path, uint64_t max_size, Bytes& out);

// Creates the file and waits until it is on the disk.
void write_file(FileSystem& files, const std::string& path, ByteView content);

}  // namespace stoker

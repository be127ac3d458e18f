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
#include "stoker/os/mount.h"

namespace stoker {

enum class FileKind : uint8_t { kMissing, kFile, kFolder, kLink, kOther, kUnknown };

// Equal for all paths that lead to one file.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;

  auto operator<=>(const FileId&) const = default;
};

// Differs after any change to a file, or to a folder's entries, once it is settled (stamp.h).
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

// In bytes.
struct DiskSpace {
  uint64_t total = 0;
  uint64_t available = 0;  // to this user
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
  virtual FileStamp stamp() const = 0;
  uint64_t size() const { return stamp().size; }
  // As it is now. A network file system answers from its attribute cache, as a rule.
  virtual FileStamp stamp_now() const = 0;
  // Returns how many bytes it read, which is less than `out` holds only at the file's end.
  virtual size_t read(uint64_t offset, std::span<uint8_t> out) const = 0;
  // Asks the system to fetch what each read wants at once, and nothing beyond. Before any read.
  virtual void expect_scattered_reads() {}
};

// For one thread. Not buffered.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  virtual void append(ByteView bytes) = 0;
  // Waits until the content is on the disk, and closes the file. Without this call it may be lost.
  virtual void finish() = 0;
};

// Read and written in place, by any number of threads and processes at once. Not buffered.
class SharedFile {
 public:
  virtual ~SharedFile() = default;

  // As it is now.
  virtual uint64_t size() const = 0;
  // As ReadableFile::read. What was never written reads as zeros.
  virtual size_t read(uint64_t offset, std::span<uint8_t> out) const = 0;
  virtual void write(uint64_t offset, ByteView bytes) = 0;
  virtual void truncate(uint64_t size) = 0;
  // Gives the whole blocks within a range back to the disk. Returns their size, which is 0 where
  // the file system cannot.
  virtual uint64_t discard(uint64_t offset, uint64_t size) = 0;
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
  // Like status(), but bypasses the attribute cache of a network file system.
  virtual FileStatus current_status(const std::string& path) = 0;
  // Of the disk that holds `path`.
  virtual DiskSpace space(const std::string& path) = 0;
  // The file system that `path` leads to, through any links.
  virtual Mount mount(const std::string& path) = 0;
  // In any order, without "." and "..".
  virtual std::vector<FolderEntry> list(const std::string& folder) = 0;

  // Refuses a path that exists.
  virtual std::unique_ptr<WritableFile> create(const std::string& path) = 0;
  // Creates the file if it is missing. However often a file is open, it takes one descriptor.
  virtual std::unique_ptr<SharedFile> open_shared(const std::string& path) = 0;
  // Makes the missing parents too. The folder may exist.
  virtual void create_folder(const std::string& path) = 0;
  // The same, for this user alone. Refuses a folder of another user, and a link.
  virtual void create_private_folder(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  // A file or an empty folder.
  virtual void remove(const std::string& path) = 0;
  // Waits until the folder's entries are on the disk.
  virtual void sync_folder(const std::string& path) = 0;
  // Creates the file if it is missing. Null if another holds the lock. Always granted where the
  // file system has no locks.
  virtual std::unique_ptr<FileLock> try_lock(const std::string& path) = 0;
};

// The operating system's, with retries (retrying_files.h). Never destroyed, so a thread may use it
// while the process exits.
FileSystem& system_files();

// Replaces `out` with the whole file. Throws DataError if that is over `max_size`.
void read_file(FileSystem& files, const std::string& path, uint64_t max_size, Bytes& out);

// Creates the file and waits until it is on the disk.
void write_file(FileSystem& files, const std::string& path, ByteView content);

// Puts a file of these parts in the place of any at `path`, so that readers and kill -9 find the
// old or the new. Does nothing while another process does the same. Leaves `path`.lock behind.
void replace_file(FileSystem& files, const std::string& path, std::span<const ByteView> parts);

}  // namespace stoker

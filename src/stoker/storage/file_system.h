// Files behind an interface, so that tests can make any request fail. Every failure is an IoError
// that names the path.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/storage/read_only_file_system.h"

namespace stoker {

// In bytes.
struct DiskSpace {
  uint64_t total = 0;
  uint64_t available = 0;  // to this user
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

  // The file's current size.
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

// A file system that can also be changed: for packs that are being written, and for caches.
class FileSystem : public ReadOnlyFileSystem {
 public:
  // The space on the disk that holds `path`.
  virtual DiskSpace space(const std::string& path) = 0;
  // Creates a file. Refuses a path that exists.
  virtual std::unique_ptr<WritableFile> create(const std::string& path) = 0;
  // Creates the file if it is missing. However often a file is open, it takes one descriptor.
  virtual std::unique_ptr<SharedFile> open_shared(const std::string& path) = 0;
  // Makes the missing parents too. The folder may exist.
  virtual void create_folder(const std::string& path) = 0;
  // Like create_folder(), but only this user may enter the folder. Refuses a folder of another
  // user, and a link.
  virtual void create_private_folder(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  // Removes a file or an empty folder.
  virtual void remove(const std::string& path) = 0;
  // Waits until the folder's entries are on the disk.
  virtual void sync_folder(const std::string& path) = 0;
  // Creates the file if it is missing. Null if another holds the lock. Always granted where the
  // file system has no locks.
  virtual std::unique_ptr<FileLock> try_lock(const std::string& path) = 0;
};

// The operating system's files, with retries (retrying_files.h), and URLs (url_files.h). Never
// destroyed, so a thread may use them while the process exits.
FileSystem& system_files();

// Creates the file and waits until it is on the disk.
void write_file(FileSystem& files, const std::string& path, ByteView content);

// Atomically replaces the file at `path` by these parts, so that readers and kill -9 find the old
// file or the new. Does nothing while another process is replacing it. Leaves `path`.lock behind.
void replace_file(FileSystem& files, const std::string& path, std::span<const ByteView> parts);

}  // namespace stoker

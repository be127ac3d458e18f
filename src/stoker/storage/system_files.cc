// FileSystem on POSIX calls. Nothing is mapped: a page fault on a dead mount cannot be reported.
#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "stoker/base/clock.h"
#include "stoker/base/descriptor.h"
#include "stoker/base/error.h"
#include "stoker/os/file_calls.h"
#include "stoker/storage/file_system.h"
#include "stoker/storage/measured_files.h"
#include "stoker/storage/retrying_files.h"
#include "stoker/storage/shared_descriptors.h"
#include "stoker/storage/url_files.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// macOS refuses a request of 2 GiB or more.
constexpr size_t kMaxRequest = size_t{1} << 30;

[[noreturn]] void fail(std::string_view verb, const std::string& path, int error_number = errno) {
  throw IoError::cannot(error_number, fmt::format("{} {}", verb, printable(path)));
}

template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result == -1 && errno == EINTR) result = call();
  return result;
}

// None on failure, with the reason in errno.
Descriptor open_path(const std::string& path, int flags) {
  return Descriptor(
      uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, 0666); }));
}

void sync(const Descriptor& file, const std::string& path) {
  const bool done = uninterrupted([&] { return sync_to_disk(file); }) == 0;
  const bool unsupported = errno == EINVAL || errno == ENOTSUP;
  if (!done && !unsupported) fail("write", path);
}

FileKind kind_of_entry(unsigned char type) {
  switch (type) {
    case DT_REG:
      return FileKind::kFile;
    case DT_DIR:
      return FileKind::kFolder;
    case DT_LNK:
      return FileKind::kLink;
    case DT_UNKNOWN:
      return FileKind::kUnknown;
    default:
      return FileKind::kOther;
  }
}

FileStamp stamp_of(const struct stat& facts, uint64_t inode) {
  return {static_cast<uint64_t>(facts.st_size), modification_time(facts), change_time(facts),
          inode};
}

FileStamp stamp_of(const struct stat& facts, const std::string& path) {
  const bool lasts = device_keeps_inode_numbers(static_cast<uint64_t>(facts.st_dev), path);
  return stamp_of(facts, lasts ? static_cast<uint64_t>(facts.st_ino) : 0);
}

FileId id_of(const struct stat& facts) {
  return {static_cast<uint64_t>(facts.st_dev), static_cast<uint64_t>(facts.st_ino)};
}

struct stat facts_of(const Descriptor& file, const std::string& path) {
  struct stat facts = {};
  if (uninterrupted([&] { return ::fstat(file.number(), &facts); }) != 0) fail("open", path);
  return facts;
}

thread_local Clock::duration time_spent_opening{};

struct OpeningTimer {
  ~OpeningTimer() { time_spent_opening += Clock::now() - started; }

  Clock::time_point started = Clock::now();
};

FileStatus status_by(int (*look)(const char*, struct stat*), const std::string& path) {
  const OpeningTimer timer;
  struct stat facts = {};
  if (uninterrupted([&] { return look(path.c_str(), &facts); }) != 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return {};
    fail("look at", path);
  }
  const FileId id = id_of(facts);
  if (S_ISDIR(facts.st_mode)) return {FileKind::kFolder, id, stamp_of(facts, path)};
  return {S_ISREG(facts.st_mode) ? FileKind::kFile : FileKind::kOther, id, stamp_of(facts, path)};
}

size_t read_at(const Descriptor& file, const std::string& path, uint64_t offset,
               std::span<uint8_t> out) {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = uninterrupted([&] {
      return ::pread(file.number(), out.data() + done, std::min(out.size() - done, kMaxRequest),
                     static_cast<off_t>(offset + done));
    });
    if (count < 0) fail("read", path);
    if (count == 0) break;
    done += static_cast<size_t>(count);
  }
  return done;
}

class SystemReadableFile final : public ReadableFile {
 public:
  SystemReadableFile(Descriptor file, std::string path, FileStamp stamp, bool uncached)
      : file_(std::move(file)), path_(std::move(path)), stamp_(stamp), uncached_(uncached) {}

  FileStamp stamp() const override { return stamp_; }

  FileStamp stamp_now() const override {
    struct stat facts = {};
    if (uninterrupted([&] { return stat_size_and_times(file_, &facts); }) != 0) fail("read", path_);
    return stamp_of(facts, stamp_.inode);
  }

  size_t read(uint64_t offset, std::span<uint8_t> out) const override {
    if (uncached_) avoid_page_cache(file_, offset, out.size());
    return read_at(file_, path_, offset, out);
  }

  void expect_scattered_reads() override { turn_off_read_ahead(file_); }

 private:
  Descriptor file_;
  std::string path_;
  FileStamp stamp_;
  bool uncached_;
};

class SystemSharedFile final : public SharedFile {
 public:
  SystemSharedFile(std::shared_ptr<const Descriptor> file, std::string path)
      : file_(std::move(file)), path_(std::move(path)) {}

  uint64_t size() const override { return static_cast<uint64_t>(facts_of(*file_, path_).st_size); }

  size_t read(uint64_t offset, std::span<uint8_t> out) const override {
    const OpeningTimer timer;
    return read_at(*file_, path_, offset, out);
  }

  void write(uint64_t offset, ByteView bytes) override {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count = uninterrupted([&] {
        return ::pwrite(file_->number(), bytes.data() + done,
                        std::min(bytes.size() - done, kMaxRequest),
                        static_cast<off_t>(offset + done));
      });
      if (count < 0) fail("write", path_);
      done += static_cast<size_t>(count);
    }
  }

  void truncate(uint64_t size) override {
    if (uninterrupted([&] { return ::ftruncate(file_->number(), static_cast<off_t>(size)); }) !=
        0) {
      fail("write", path_);
    }
  }

  uint64_t discard(uint64_t offset, uint64_t size) override {
    constexpr uint64_t kBlock = 4096;
    const uint64_t start = round_up(offset, kBlock);
    const uint64_t end = (offset + size) / kBlock * kBlock;
    return start < end && punch_hole(*file_, start, end - start) ? end - start : 0;
  }

 private:
  std::shared_ptr<const Descriptor> file_;
  std::string path_;
};

class SystemWritableFile final : public WritableFile {
 public:
  SystemWritableFile(Descriptor file, std::string path)
      : file_(std::move(file)), path_(std::move(path)) {}

  void append(ByteView bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = uninterrupted([&] {
        return ::write(file_.number(), bytes.data(), std::min(bytes.size(), kMaxRequest));
      });
      if (count < 0) fail("write", path_);
      bytes = bytes.subspan(static_cast<size_t>(count));
    }
  }

  void finish() override {
    sync(file_, path_);
    if (::close(file_.release()) != 0 && errno != EINTR) fail("write", path_);
  }

 private:
  Descriptor file_;
  std::string path_;
};

class SystemLock final : public FileLock {
 public:
  explicit SystemLock(Descriptor file) : file_(std::move(file)) {}
  // Closing would leave the lock with any child that was forked meanwhile.
  ~SystemLock() override {
    if (::getpid() == holder_) ::flock(file_.number(), LOCK_UN);
  }

 private:
  Descriptor file_;
  pid_t holder_ = ::getpid();
};

class SystemFiles final : public FileSystem {
 public:
  explicit SystemFiles(bool uncached = false) : uncached_(uncached) {}

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    const OpeningTimer timer;
    Descriptor file = open_path(path, O_RDONLY | O_NONBLOCK);
    // A regular file on which a file server holds a lease: wait until the server lets go.
    if (!file && errno == EWOULDBLOCK) file = open_path(path, O_RDONLY);
    if (!file) fail("open", path);
    const struct stat facts = facts_of(file, path);
    if (S_ISDIR(facts.st_mode)) fail("read", path, EISDIR);
    if (!S_ISREG(facts.st_mode)) {
      throw IoError(EINVAL, fmt::format("Cannot read {}: it is a pipe or a device, not a file.",
                                        printable(path)));
    }
    return std::make_unique<SystemReadableFile>(std::move(file), path, stamp_of(facts, path),
                                                uncached_);
  }

  FileStatus status(const std::string& path) override { return status_by(::stat, path); }

  FileStatus current_status(const std::string& path) override {
    return status_by(stat_at_server, path);
  }

  DiskSpace space(const std::string& path) override {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(path, error);
    if (error) fail("look at", path, error.value());
    return {space.capacity, space.available};
  }

  Mount mount(const std::string& path) override { return mount_of(path); }

  std::vector<FolderEntry> list(const std::string& folder) override {
    struct Close {
      void operator()(DIR* stream) const { ::closedir(stream); }
    };
    Descriptor file = open_path(folder, O_RDONLY | O_DIRECTORY);
    if (!file) fail("list", folder);
    const std::unique_ptr<DIR, Close> stream(::fdopendir(file.number()));
    if (!stream) fail("list", folder);
    file.release();

    std::vector<FolderEntry> entries;
    while (true) {
      errno = 0;
      const dirent* entry = ::readdir(stream.get());
      if (entry == nullptr) {
        if (errno == 0) return entries;
        if (errno != EINTR) fail("list", folder);
      } else if (const std::string_view name = entry->d_name; name != "." && name != "..") {
        entries.push_back({std::string(name), kind_of_entry(entry->d_type)});
      }
    }
  }

  std::unique_ptr<WritableFile> create(const std::string& path) override {
    Descriptor file = open_path(path, O_WRONLY | O_CREAT | O_EXCL);
    if (!file) fail("create", path);
    return std::make_unique<SystemWritableFile>(std::move(file), path);
  }

  std::unique_ptr<SharedFile> open_shared(const std::string& path) override {
    Descriptor file = open_path(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!file) fail("open", path);
    const FileId id = id_of(facts_of(file, path));
    return std::make_unique<SystemSharedFile>(share_descriptor(id, std::move(file)), path);
  }

  void create_folder(const std::string& path) override {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    if (error) fail("create the folder", path, error.value());
  }

  void create_private_folder(const std::string& path) override {
    create_folder(std::filesystem::path(path).parent_path());
    if (::mkdir(path.c_str(), 0700) == 0) return;
    struct stat facts = {};
    if (errno != EEXIST || ::lstat(path.c_str(), &facts) != 0) fail("create the folder", path);
    if (!S_ISDIR(facts.st_mode) || facts.st_uid != ::geteuid()) {
      throw IoError(
          EACCES, fmt::format("Cannot use {}: it is not a folder of this user.", printable(path)));
    }
  }

  void rename(const std::string& from, const std::string& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail("rename", from);
  }

  void remove(const std::string& path) override {
    if (::remove(path.c_str()) != 0) fail("remove", path);
  }

  void sync_folder(const std::string& path) override {
    const Descriptor folder = open_path(path, O_RDONLY | O_DIRECTORY);
    if (!folder) fail("open", path);
    sync(folder, path);
  }

  std::unique_ptr<FileLock> try_lock(const std::string& path) override {
    Descriptor file = open_path(path, O_RDWR | O_CREAT);
    if (!file) fail("create", path);
    const int result = uninterrupted([&] { return ::flock(file.number(), LOCK_EX | LOCK_NB); });
    if (result != 0 && errno == EWOULDBLOCK) return nullptr;
    return std::make_unique<SystemLock>(std::move(file));
  }

 private:
  bool uncached_;
};

}  // namespace

FileSystem& uncached_files() {
  static auto* const plain = new SystemFiles(true);
  static FileSystem* const files = with_urls(*with_retries(*plain).release()).release();
  return *files;
}

std::chrono::nanoseconds take_time_spent_opening() { return std::exchange(time_spent_opening, {}); }

FileSystem& system_files() {
  static auto* const plain = new SystemFiles;
  static FileSystem* const files = with_urls(*with_retries(*plain).release()).release();
  return *files;
}

}  // namespace stoker

#include "stoker/storage/retrying_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <thread>
#include <type_traits>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/os/file_calls.h"
#include "stoker/storage/pending_requests.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// No file system cuts a read into smaller requests, each of which may fail.
constexpr size_t kLeastPiece = size_t{128} << 10;

// The descriptor is of no more use, though the path may be.
bool is_stale(int error_number) {
  return error_number == ESTALE || error_number == ENOTCONN || error_number == ECONNABORTED ||
         error_number == ESHUTDOWN;
}

class Retrier {
 public:
  explicit Retrier(const Backoff& backoff) : backoff_(backoff) {}

  // `request` gets the error number of its last attempt, or 0.
  template <class Request>
  auto run(const std::string& path, const Request& request) {
    const PendingRequest pending(path);
    std::chrono::microseconds pause = backoff_.first_pause;
    for (int attempt = 1, last_error = 0;; ++attempt) {
      try {
        return request(last_error);
      } catch (const IoError& error) {
        last_error = error.error_number();
        if (!is_transient(last_error)) throw;
        if (gives_up_after(attempt)) {
          throw IoError(last_error,
                        fmt::format("{} It failed {} times in a row. Check the disk, or the file "
                                    "server and the network.",
                                    error.what(), attempt));
        }
      }
      std::this_thread::sleep_for(pause);
      pause = std::min(2 * pause, backoff_.longest_pause);
    }
  }

 private:
  bool gives_up_after(int attempts) {
    if (attempts >= backoff_.hasty_attempts && Clock::now() < hasty_until_.load()) return true;
    if (attempts < backoff_.attempts) return false;
    hasty_until_ = Clock::now() + backoff_.haste;
    return true;
  }

  const Backoff backoff_;
  std::atomic<Clock::time_point> hasty_until_{};
};

class RetryingFile final : public ReadableFile {
 public:
  RetryingFile(FileSystem& files, Retrier& retrier, std::string path,
               std::unique_ptr<ReadableFile> file)
      : files_(files),
        retrier_(retrier),
        path_(std::move(path)),
        stamp_(file->stamp()),
        first_{std::move(file)} {}
  RetryingFile(const RetryingFile&) = delete;

  ~RetryingFile() override {
    for (Handle* handle = current_; handle != &first_;) delete std::exchange(handle, handle->older);
  }

  FileStamp stamp() const override { return stamp_; }

  FileStamp stamp_now() const override {
    return retried([](const ReadableFile& file, int /*last_error*/) { return file.stamp_now(); });
  }

  void expect_scattered_reads() override {
    scattered_ = true;
    Use(*this).handle->file->expect_scattered_reads();
  }

  size_t read(uint64_t offset, std::span<uint8_t> out) const override {
    size_t piece = out.size();
    for (size_t done = 0;;) {
      const size_t count = retried([&](const ReadableFile& file, int last_error) {
        // A long read that starts over for each part that fails might never end.
        if (last_error != 0) piece = std::max(piece / 2, kLeastPiece);
        piece = std::min(piece, out.size() - done);
        return file.read(offset + done, out.subspan(done, piece));
      });
      done += count;
      if (count < piece || done == out.size()) return done;
    }
  }

 private:
  // Its file is closed when it is no longer current and no thread reads it. The rest of it stays,
  // since a thread may be about to look at it.
  struct Handle {
    void release() {
      if (--users == 0) file.reset();
    }

    std::unique_ptr<ReadableFile> file;
    Handle* older = nullptr;
    std::atomic<int> users = 1;  // being current counts as one
  };

  struct Use {
    explicit Use(const RetryingFile& owner) {
      for (int users = 0; users == 0 || !handle->users.compare_exchange_weak(users, users + 1);) {
        handle = owner.current_;
        users = handle->users;
      }
    }
    Use(const Use&) = delete;
    ~Use() { handle->release(); }

    Handle* handle = nullptr;
  };

  template <class Request>
  std::invoke_result_t<Request, const ReadableFile&, int> retried(const Request& request) const {
    Handle* failed = nullptr;
    return retrier_.run(path_, [&](int last_error) {
      if (is_stale(last_error) && current_ == failed) reopen(failed);
      const Use use(*this);
      failed = use.handle;
      return request(*use.handle->file, last_error);
    });
  }

  void reopen(Handle* stale) const {
    std::unique_ptr<ReadableFile> file = files_.open(path_);
    if (file->size() != stamp_.size || file->stamp().modified != stamp_.modified) {
      throw IoError(ENOENT, fmt::format("Cannot read {}: it was replaced while it was in use. Open "
                                        "the dataset anew.",
                                        printable(path_)));
    }
    if (scattered_) file->expect_scattered_reads();
    auto* fresh = new Handle{std::move(file), stale};
    if (current_.compare_exchange_strong(stale, fresh)) {
      stale->release();
    } else {
      delete fresh;
    }
  }

  FileSystem& files_;
  Retrier& retrier_;
  const std::string path_;
  const FileStamp stamp_;
  bool scattered_ = false;
  mutable Handle first_;
  mutable std::atomic<Handle*> current_ = &first_;  // the start of a list that it owns
};

class RetryingFiles final : public FileSystem {
 public:
  RetryingFiles(FileSystem& files, const Backoff& backoff) : files_(files), retrier_(backoff) {}

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return std::make_unique<RetryingFile>(files_, retrier_, path, retried(&FileSystem::open, path));
  }
  FileStatus status(const std::string& path) override { return retried(&FileSystem::status, path); }
  FileStatus current_status(const std::string& path) override {
    return retried(&FileSystem::current_status, path);
  }
  DiskSpace space(const std::string& path) override { return retried(&FileSystem::space, path); }
  Mount mount(const std::string& path) override { return retried(&FileSystem::mount, path); }
  std::vector<FolderEntry> list(const std::string& folder) override {
    return retried(&FileSystem::list, folder);
  }

  // One of these that seems to fail may have had its effect, so none is tried again.
  std::unique_ptr<WritableFile> create(const std::string& path) override {
    return once(&FileSystem::create, path);
  }
  std::unique_ptr<SharedFile> open_shared(const std::string& path) override {
    return once(&FileSystem::open_shared, path);
  }
  void create_folder(const std::string& path) override { once(&FileSystem::create_folder, path); }
  void create_private_folder(const std::string& path) override {
    once(&FileSystem::create_private_folder, path);
  }
  void rename(const std::string& from, const std::string& to) override {
    const PendingRequest pending(to);
    files_.rename(from, to);
  }
  void remove(const std::string& path) override { once(&FileSystem::remove, path); }
  void sync_folder(const std::string& path) override { files_.sync_folder(path); }
  std::unique_ptr<FileLock> try_lock(const std::string& path) override {
    return once(&FileSystem::try_lock, path);
  }

 private:
  template <class Result, class Base>
  Result retried(Result (Base::*method)(const std::string&), const std::string& path) {
    return retrier_.run(path, [&](int /*last_error*/) { return (files_.*method)(path); });
  }

  template <class Result>
  Result once(Result (FileSystem::*method)(const std::string&), const std::string& path) {
    const PendingRequest pending(path);
    return (files_.*method)(path);
  }

  FileSystem& files_;
  Retrier retrier_;
};

}  // namespace

bool is_transient(int error_number) {
  switch (error_number) {
    case EIO:
    case EAGAIN:
    case EBUSY:
    case ETIMEDOUT:
    case ECONNREFUSED:
    case ECONNRESET:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case ENETDOWN:
    case ENETRESET:
    case ENETUNREACH:
      return true;
    default:
      return is_stale(error_number) || is_server_fault(error_number);
  }
}

std::unique_ptr<FileSystem> with_retries(FileSystem& files, const Backoff& backoff) {
  return std::make_unique<RetryingFiles>(files, backoff);
}

}  // namespace stoker

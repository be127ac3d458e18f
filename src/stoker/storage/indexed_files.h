#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/storage/file_system.h"
#include "stoker/storage/open_files.h"

namespace stoker {

// Numbered files that are read at the offsets of an index, and that the user may rewrite or
// replace meanwhile. It gives only bytes of a file that the index is known to fit.
//
// After each read it compares the open file's stamp, which takes no request to a server. Once in
// each pass it also asks the server about the path, which may lead to another file by then. Any
// thread may call it, also in a forked child.
class IndexedFiles {
 public:
  struct File {
    std::string path;
    // The file's hash_of(stamp) when it was indexed, or 0 if that is unknown.
    uint64_t version = 0;
  };

  // Whether the index fits a file whose stamp is new. One thread at a time calls it for a number.
  // What it throws passes through.
  using Fits = std::function<bool(size_t number, const ReadableFile& file)>;

  // `files` must outlive it.
  IndexedFiles(ReadOnlyFileSystem& files, std::vector<File> list, Fits fits);

  const std::string& path(size_t number) const { return list_[number].path; }
  bool all_stay_open() const { return open_.all_fit(); }

  void begin_pass() const;

  // read(), version() and open() throw changed() for a file that the index does not fit, and
  // IoError. read() is like ReadableFile::read().
  size_t read(size_t number, uint64_t offset, std::span<uint8_t> out) const;
  // The file's hash_of(stamp) as of now. Reads nothing while that stays the same.
  uint64_t version(size_t number) const;
  // For a caller that reads by itself, and compares the stamp afterwards.
  std::unique_ptr<ReadableFile> open(size_t number) const;

  // The error for a file that has changed. It is no DataError, because the images may be fine and
  // should not be replaced.
  IoError changed(size_t number) const;

 private:
  struct State {
    std::atomic<uint64_t> accepted = 0;    // the latest version that the index fits
    std::atomic<uint64_t> refused = 0;     // the latest version that it does not fit
    std::atomic<uint64_t> checked_in = 0;  // the latest pass that has asked about the path
    std::atomic<pid_t> judge = 0;          // the process in which a thread is calling Fits
  };

  bool check_path_once(size_t number) const;
  void judge(size_t number, const ReadableFile& file) const;

  ReadOnlyFileSystem& files_;
  const std::vector<File> list_;
  const Fits fits_;
  mutable std::vector<State> states_;
  mutable std::atomic<uint64_t> pass_ = 1;
  const OpenFiles open_;
  std::string any_url_;  // empty if no file has one
};

}  // namespace stoker

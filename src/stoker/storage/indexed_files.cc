#include "stoker/storage/indexed_files.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "stoker/storage/path.h"
#include "stoker/storage/stamp.h"
#include "stoker/storage/url_files.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// A file that changes during each of so many reads is being written.
constexpr int kMostReadsOfChangingFile = 4;

// Lets one thread of a process in at a time. Unlike a mutex, it is free in a forked child.
class Turn {
 public:
  explicit Turn(std::atomic<pid_t>& holder) : holder_(holder) {
    for (const pid_t self = ::getpid(); holder_.exchange(self) == self;) {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }
  Turn(const Turn&) = delete;
  ~Turn() { holder_ = 0; }

 private:
  std::atomic<pid_t>& holder_;
};

std::optional<size_t> read_unless_replaced(const ReadableFile& file, uint64_t offset,
                                           std::span<uint8_t> out) {
  try {
    return file.read(offset, out);
  } catch (const FileReplaced&) {
    return std::nullopt;
  }
}

}  // namespace

IndexedFiles::IndexedFiles(ReadOnlyFileSystem& files, std::vector<File> list, Fits fits)
    : files_(files),
      list_(std::move(list)),
      fits_(std::move(fits)),
      states_(list_.size()),
      open_(list_.size()) {
  for (size_t number = 0; number < list_.size(); ++number) {
    states_[number].accepted = list_[number].version;
    if (any_url_.empty() && is_url(path(number))) any_url_ = path(number);
  }
}

void IndexedFiles::begin_pass() const {
  begin_pass_over(any_url_);
  ++pass_;
}

size_t IndexedFiles::read(size_t number, uint64_t offset, std::span<uint8_t> out) const {
  for (int reads = 0; reads < kMostReadsOfChangingFile; ++reads) {
    if (open_.kept(number) != nullptr) check_path_once(number);
    // Taken before the read, so that a version which is accepted meanwhile vouches for none of it.
    uint64_t version = states_[number].accepted;
    std::unique_ptr<ReadableFile> opened;
    const ReadableFile* file = open_.kept(number);
    if (file == nullptr) {
      opened = open(number);
      opened->expect_scattered_reads();
      file = opened.get();
      version = hash_of(file->stamp());
    }
    const std::optional<size_t> count = read_unless_replaced(*file, offset, out);
    if (count && hash_of(file->stamp_now()) == version) {
      if (opened) open_.offer(number, std::move(opened));
      return *count;
    }
    if (open_.kept(number) == file) open_.forget(number);
  }
  throw changed(number);
}

uint64_t IndexedFiles::version(size_t number) const {
  State& state = states_[number];
  if (check_path_once(number)) return state.accepted;
  const ReadableFile* file = open_.kept(number);
  const uint64_t now = hash_of(file ? file->stamp_now() : files_.status(path(number)).stamp);
  return now == state.accepted ? now : hash_of(open(number)->stamp());
}

// Opening a file makes a network file system ask its server.
std::unique_ptr<ReadableFile> IndexedFiles::open(size_t number) const {
  const uint64_t pass = pass_;
  std::unique_ptr<ReadableFile> file = files_.open(path(number));
  if (hash_of(file->stamp()) != states_[number].accepted) judge(number, *file);
  states_[number].checked_in = pass;
  return file;
}

IoError IndexedFiles::changed(size_t number) const {
  return {EINVAL, fmt::format("{} has changed since it was opened, so its samples are no longer "
                              "those of this dataset. Make the dataset anew.",
                              printable(path(number)))};
}

// False if this pass has asked already.
bool IndexedFiles::check_path_once(size_t number) const {
  State& state = states_[number];
  const uint64_t pass = pass_;
  if (state.checked_in == pass) return false;
  if (state.accepted == 0 || hash_of(files_.current_status(path(number)).stamp) != state.accepted) {
    open(number);
  }
  state.checked_in = pass;
  return true;
}

void IndexedFiles::judge(size_t number, const ReadableFile& file) const {
  State& state = states_[number];
  const uint64_t version = hash_of(file.stamp());
  const Turn turn(state.judge);
  if (version == state.accepted) return;
  if (version == state.refused || !fits_(number, file)) {
    state.refused = version;
    throw changed(number);
  }
  open_.forget(number);
  state.accepted = version;
}

}  // namespace stoker

#include "stoker/metrics/trace.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <iterator>
#include <optional>
#include <thread>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// The file is an array with an event on each line. Each write replaces its ending. Perfetto also
// takes an array that breaks off, as when a write is killed.
constexpr std::string_view kEnding = "\n]\n";
constexpr std::string_view kSeparator = ",\n";

constexpr std::chrono::milliseconds kWriteEvery{500};
constexpr size_t kWriteSize = size_t{64} << 10;
// Events are dropped beyond this, which takes a disk that has stopped answering.
constexpr size_t kMostPending = size_t{4} << 20;
constexpr size_t kLongestText = 4096;

std::string trace_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : printable(text.substr(0, kLongestText))) {
    if (c == '"' || c == '\\') result += '\\';
    result += c;
  }
  return result + '"';
}

std::string naming_event(std::string_view what, pid_t process, uint32_t track,
                         std::string_view name) {
  return fmt::format(R"({}{{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":{}}}}})",
                     kSeparator, what, process, track, trace_string(name));
}

// Keeps other TraceFiles out, but not for long: the holder may be a stopped process.
class FileTurn {
 public:
  explicit FileTurn(const Descriptor& file) : file_(file.number()) {
    for (int attempt = 0; attempt < 200 && !granted_; ++attempt) {
      if (attempt > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      // Any other error is a file system without locks.
      granted_ = flock(file_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
    }
  }
  FileTurn(const FileTurn&) = delete;
  ~FileTurn() { flock(file_, LOCK_UN); }

  explicit operator bool() const { return granted_; }

 private:
  int file_;
  bool granted_ = false;
};

bool write_trace_at(const Descriptor& file, std::string_view text, off_t offset) {
  while (!text.empty()) {
    const ssize_t count = pwrite(file.number(), text.data(), text.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    text.remove_prefix(static_cast<size_t>(count));
    offset += count;
  }
  return true;
}

// Where the last whole event ends, or 0 if there is none.
std::optional<off_t> end_of_events(const Descriptor& file, off_t size) {
  for (const size_t wanted : {kEnding.size(), 16 * kLongestText}) {
    std::string tail(std::min(static_cast<size_t>(size), wanted), '\0');
    const off_t start = size - static_cast<off_t>(tail.size());
    if (pread(file.number(), tail.data(), tail.size(), start) < 0) return std::nullopt;
    if (tail == kEnding) return start;
    if (wanted == kEnding.size()) continue;
    // Another process was killed as it wrote.
    const size_t separator = tail.rfind(kSeparator);
    return separator == std::string::npos ? 0 : start + static_cast<off_t>(separator);
  }
  return std::nullopt;
}

}  // namespace

Clock::duration clock_to_calendar() {
  return std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
}

TraceFile::TraceFile(const std::string& path, Mode mode, std::string_view process_name,
                     pid_t process_number, uint64_t max_bytes)
    : process_(process_number),
      max_bytes_(max_bytes),
      file_(open(path.c_str(),
                 O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | (mode == Mode::kReplace ? O_TRUNC : 0),
                 0666)),
      pending_(naming_event("process", process_, 0, process_name)) {
  if (!file_) {
    const int error = errno;
    throw IoError::cannot(error, "write the trace " + printable(path),
                          "Choose another place for it.");
  }
  flush();
}

TraceFile::Track TraceFile::track(std::string_view name) {
  if (is_inherited()) return {};
  const std::lock_guard lock(mutex_);
  if (const auto known = tracks_.find(name); known != tracks_.end()) return known->second;
  // Perfetto takes them for thread ids, which no two processes share.
  static std::atomic<uint32_t> count = 0;
  const uint32_t id = (static_cast<uint32_t>(process_) * 4096 + ++count) & 0x7fff'ffffU;
  if (!stopped_) pending_ += naming_event("thread", process_, id, name);
  return tracks_.emplace(name, Track{id}).first->second;
}

void TraceFile::span(Track track, std::string_view name, Clock::time_point start,
                     Clock::time_point end, std::initializer_list<Detail> details) {
  if (is_inherited()) return;
  std::string event =
      fmt::format(R"({}{{"ph":"X","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{)",
                  kSeparator, trace_string(name), process_, static_cast<uint32_t>(track),
                  microseconds(start), microseconds(std::max(start, end)) - microseconds(start));
  for (const Detail& detail : details) {
    const auto* text = std::get_if<std::string_view>(&detail.value);
    fmt::format_to(std::back_inserter(event), "{}{}:{}", &detail == details.begin() ? "" : ",",
                   trace_string(detail.name),
                   text ? trace_string(*text) : std::to_string(std::get<uint64_t>(detail.value)));
  }
  event += "}}";

  std::unique_lock lock(mutex_);
  if (stopped_) return;
  if (pending_.size() < kMostPending) pending_ += event;
  if (pending_.size() < kWriteSize && end < due_) return;
  lock.unlock();
  if (const std::unique_lock writing(file_mutex_, std::try_to_lock); writing) write_pending();
}

void TraceFile::flush() {
  if (is_inherited()) return;
  const std::lock_guard writing(file_mutex_);
  write_pending();
}

int64_t TraceFile::microseconds(Clock::time_point moment) const {
  return (moment.time_since_epoch() + to_calendar_) / std::chrono::microseconds(1);
}

void TraceFile::write_pending() {
  const FileTurn turn(file_);
  std::unique_lock lock(mutex_);
  due_ = Clock::now() + kWriteEvery;
  if (pending_.empty() || (!turn && pending_.size() < kMostPending)) return;
  std::string events = std::exchange(pending_, {});
  lock.unlock();
  if (turn && append(std::move(events))) return;
  lock.lock();
  stopped_ = true;
  pending_ = {};
}

bool TraceFile::append(std::string events) {
  struct stat facts = {};
  if (fstat(file_.number(), &facts) != 0) return false;
  const std::optional<off_t> end = end_of_events(file_, facts.st_size);
  if (!end) return false;

  const bool fits = static_cast<uint64_t>(*end) + events.size() <= max_bytes_;
  if (!fits) {
    events = fmt::format(R"({}{{"ph":"i","s":"g","name":"the trace is full","pid":{},"ts":{}}})",
                         kSeparator, process_, microseconds(Clock::now()));
  }
  if (*end == 0) events[0] = '[';
  events += kEnding;
  const bool written = write_trace_at(file_, events, *end);
  // After a full disk, the old ending still has its place.
  if (!written && *end > 0) write_trace_at(file_, kEnding, *end);
  const off_t size = *end + static_cast<off_t>(written ? events.size() : kEnding.size());
  const bool has_rest = !written || facts.st_size > size;
  return (!has_rest || ftruncate(file_.number(), size) == 0) && written && fits;
}

std::string trace_path_of_rank(const std::string& path, int rank) {
  if (rank == 0) return path;
  const size_t name = path.rfind('/') + 1;
  size_t dot = path.rfind('.');
  if (dot == std::string::npos || dot <= name) dot = path.size();
  return fmt::format("{}.rank{}{}", path.substr(0, dot), rank, path.substr(dot));
}

}  // namespace stoker

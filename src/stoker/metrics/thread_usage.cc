#include "stoker/metrics/thread_usage.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "stoker/base/descriptor.h"

namespace stoker {
namespace {

// One measurement for this much work, at most.
constexpr std::chrono::milliseconds kMeasureEvery{2};

// Bytes to subtract from the system's count of this thread's reads, which includes our own reads of
// /proc.
thread_local int64_t own_bytes = 0;

thread_local Clock::duration feigned_time{};
thread_local int64_t feigned_sleeps = 0;

#ifdef __linux__
// The number after the first space of a small file, or -1.
int64_t second_word_of(const char* path) {
  const Descriptor file(open(path, O_RDONLY | O_CLOEXEC));
  std::array<char, 64> text{};
  const ssize_t size = file ? read(file.number(), text.data(), text.size() - 1) : -1;
  const char* space = std::strchr(text.data(), ' ');
  if (size <= 0 || space == nullptr) return -1;
  own_bytes += size;
  return std::strtoll(space, nullptr, 10);
}
#endif

}  // namespace

void count_borrowed_read(uint64_t bytes) { own_bytes -= static_cast<int64_t>(bytes); }

Clock::time_point meter_now() { return Clock::now() + feigned_time; }

void feign_sleep(Clock::duration time) {
  feigned_time += time;
  ++feigned_sleeps;
}

ThreadUsage& ThreadUsage::operator+=(const ThreadUsage& more) {
  seconds += more.seconds;
  cpu_seconds += more.cpu_seconds;
  blocked_seconds += more.blocked_seconds;
  storage_seconds += more.storage_seconds;
  bytes_read += more.bytes_read;
  return *this;
}

ThreadUsageMeter::Usage ThreadUsageMeter::Usage::now() {
  Usage usage;
#ifdef __linux__
  const int64_t own_before = own_bytes;
  if (const int64_t bytes = second_word_of("/proc/thread-self/io"); bytes >= 0) {
    // A mapped file is read by page faults.
    rusage faults{};
    getrusage(RUSAGE_THREAD, &faults);
    usage.bytes_read = bytes - own_before + faults.ru_majflt * sysconf(_SC_PAGESIZE);
    usage.knows_bytes = true;
  }
  usage.queued_nanoseconds = second_word_of("/proc/thread-self/schedstat");
#endif
  usage.times = ThreadTimes::now();
  usage.times.wall += feigned_time;
  usage.times.sleeps += feigned_sleeps;
  return usage;
}

void ThreadUsageMeter::start() {
  if (credit_.count() <= 0) {
    started_ = Usage::now();
  } else {
    started_.times.wall = meter_now();
  }
}

ThreadUsage ThreadUsageMeter::stop(std::chrono::nanoseconds excused) {
  const auto length_at = [&](Clock::time_point end) {
    return std::max(end - started() - excused, Clock::duration(1));
  };
  if (credit_.count() > 0) {
    const Clock::duration length = length_at(meter_now());
    credit_ -= length;
    const ThreadUsage& like = last_measured_;
    const double scale = seconds_of(length) / like.seconds;
    return {seconds_of(length), like.cpu_seconds * scale, like.blocked_seconds * scale,
            like.storage_seconds * scale, like.bytes_read};
  }

  const Usage now = Usage::now();
  const Clock::duration length = length_at(now.times.wall);
  const std::chrono::nanoseconds queued(now.queued_nanoseconds - started_.queued_nanoseconds);
  ThreadUsage usage{.seconds = seconds_of(length)};
  usage.cpu_seconds = std::min(seconds_of(now.times.cpu - started_.times.cpu), usage.seconds);
  usage.blocked_seconds =
      std::max(0.0, seconds_of(now.times.blocked_since(started_.times) - queued - excused));
  usage.bytes_read = static_cast<double>(now.bytes_read - started_.bytes_read);
  if (!now.knows_bytes || usage.bytes_read > 0) usage.storage_seconds = usage.blocked_seconds;
  credit_ = kMeasureEvery - length;
  last_measured_ = usage;
  return usage;
}

}  // namespace stoker

#include "stoker/loader/stats/work_meter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "stoker/image/format.h"
#include "stoker/storage/measured_files.h"

namespace stoker {
namespace {

// The thread's CPU clock costs system calls, and a batch may take microseconds.
constexpr std::chrono::milliseconds kReadCpuEvery{2};
// A quicker one found its bytes in the page cache.
constexpr std::chrono::microseconds kShortestTransfer{50};

}  // namespace

WorkMeter::Lane::Lane(WorkMeter& meter, Role role) : trace_(meter.trace_.get()) {
  if (trace_ == nullptr) return;
  constexpr std::array kNames = {"trainer", "Python steps", "decoder", "reader"};
  const char* name = kNames[static_cast<size_t>(role)];
  auto& taken = meter.lanes_taken_[static_cast<size_t>(role)];
  for (size_t i = 0; i < taken.size(); ++i) {
    if (taken[i].exchange(true)) continue;
    taken_ = &taken[i];
    track_ = trace_->track(i == 0 && role < Role::kDecoder ? name : fmt::format("{} {}", name, i));
    return;
  }
}

WorkMeter::Lane::~Lane() {
  if (taken_ != nullptr) *taken_ = false;
}

void WorkMeter::Lane::span(std::string_view name, Clock::time_point start, Clock::time_point end,
                           std::initializer_list<TraceFile::Detail> details) const {
  if (taken_ != nullptr) trace_->span(track_, name, start, end, details);
}

void WorkMeter::add(const WorkCounters& more) {
  const auto numbers = std::bit_cast<WorkNumbers>(more);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] == 0) continue;
    double sum = sums_[i].load(std::memory_order_relaxed);
    while (!sums_[i].compare_exchange_weak(sum, sum + numbers[i], std::memory_order_relaxed)) {
    }
  }
}

RequestCounts WorkMeter::add_requests_of_thread() {
  if (requests_of_thread().sent == 0) return {};
  WorkCounters counters;
  counters.requests = std::exchange(requests_of_thread(), {});
  add(counters);
  return counters.requests;
}

WorkCounters WorkMeter::total() const {
  WorkNumbers numbers{};
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = sums_[i].load(std::memory_order_relaxed);
  return std::bit_cast<WorkCounters>(numbers);
}

void WorkMeter::flush_trace() const {
  if (trace_) trace_->flush();
}

ReadMeter::~ReadMeter() {
  if (others_in_flight_ >= 0) --meter_.reads_in_flight_;
  meter_.add_requests_of_thread();
}

void ReadMeter::announce() {
  // A read that threw is still announced.
  others_in_flight_ =
      others_in_flight_ < 0 ? meter_.reads_in_flight_++ : meter_.reads_in_flight_ - 1;
  take_time_spent_opening();
}

void ReadMeter::record(Clock::duration blocked, size_t bytes, const NameOf& name) {
  const int others = std::exchange(others_in_flight_, -1);
  if (others >= 0) --meter_.reads_in_flight_;
  // No bytes of the sample moved in requests that failed, either.
  const RequestCounts requests = meter_.add_requests_of_thread();
  const std::chrono::duration<double> lost(requests.throttled_seconds + requests.failed_seconds);
  const Clock::duration opening =
      take_time_spent_opening() + std::chrono::round<Clock::duration>(lost);
  expects_slow_ = blocked.count() > 0;
  if (!expects_slow_) return;

  WorkCounters counters;
  counters.slow_reads = 1;
  counters.slow_read_bytes = static_cast<double>(bytes);
  counters.slow_read_seconds = seconds_of(blocked);
  counters.open_seconds = others >= 0 ? seconds_of(std::min(opening, blocked)) : 0;
  if ((others == 0 || others == 1) && blocked - opening >= kShortestTransfer) {
    counters.lone_reads = 1;
    counters.lone_logarithms = std::log(seconds_of(blocked - opening));
  }
  meter_.add(counters);
  if (!lane_) return;
  const Clock::time_point now = Clock::now();
  lane_.span("read", now - blocked, now, {{"file", name()}, {"bytes", uint64_t{bytes}}});
}

DecodeMeter::DecodeMeter(WorkMeter& meter)
    : meter_(meter), lane_(meter, WorkMeter::Role::kDecoder) {}

void DecodeMeter::waited_since(Clock::time_point started, const NameOf& name) {
  const Clock::time_point now = Clock::now();
  stall(now - started);
  if (lane_) lane_.span("wait for storage", started, now, {{"file", name()}});
}

void DecodeMeter::note_format(ByteView image) {
  const Format format = format_of(image);
  ++(format == Format::kJpeg    ? counters_.seen_jpeg
     : format == Format::kTiles ? counters_.seen_tiles
                                : counters_.seen_other);
}

void DecodeMeter::finish(Clock::time_point started, Clock::time_point now) {
  meter_.add_requests_of_thread();
  if (rows_ == 0 && stalled_.count() == 0) return;
  lane_.span("decode", started, now, {{"images", rows_}});
  counters_.decoded = static_cast<double>(std::exchange(rows_, 0));
  counters_.decoded_bytes = static_cast<double>(std::exchange(bytes_, 0));
  counters_.stall_seconds = seconds_of(std::exchange(stalled_, {}));
  counters_.decode_seconds = std::max(0.0, seconds_of(now - started) - counters_.stall_seconds);
  if (now - cpu_read_.wall >= kReadCpuEvery) {
    const ThreadTimes before = std::exchange(cpu_read_, ThreadTimes::now());
    counters_.decode_cpu_seconds = seconds_of(cpu_read_.cpu - before.cpu);
  }
  meter_.add(std::exchange(counters_, {}));
}

}  // namespace stoker

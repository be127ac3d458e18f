// Counts the work of a loader's threads, and draws it on the timeline if there is one.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/loader/stats/counters.h"
#include "stoker/metrics/trace.h"

namespace stoker {

// Sums the counters that threads add. It has no lock, so any thread may call it, also in a forked
// child.
class WorkMeter {
 public:
  enum class Role : uint8_t { kTrainer, kPython, kDecoder, kReader };

  // A track of the trace, held by one thread. When the thread ends, another may take the track
  // over.
  class Lane {
   public:
    // `meter` must outlive it.
    Lane(WorkMeter& meter, Role role);
    Lane(const Lane&) = delete;
    ~Lane();

    // False if there is no trace.
    explicit operator bool() const { return taken_ != nullptr; }
    void span(std::string_view name, Clock::time_point start, Clock::time_point end,
              std::initializer_list<TraceFile::Detail> details = {}) const;

   private:
    TraceFile* trace_;
    std::atomic<bool>* taken_ = nullptr;
    TraceFile::Track track_{};
  };

  // `trace` may be null.
  explicit WorkMeter(std::shared_ptr<TraceFile> trace = nullptr) : trace_(std::move(trace)) {}

  void add(const WorkCounters& more);
  // Takes over the counts of the calling thread's requests to buckets and web servers.
  RequestCounts add_requests_of_thread();
  WorkCounters total() const;
  void flush_trace() const;

 private:
  friend class ReadMeter;

  const std::shared_ptr<TraceFile> trace_;
  std::array<std::atomic<double>, std::tuple_size_v<WorkNumbers>> sums_{};
  std::atomic<int> reads_in_flight_ = 0;
  std::array<std::array<std::atomic<bool>, 1024>, 4> lanes_taken_{};
};

// Returns the name of the file that a thread is busy with. Called only if there is a trace.
using NameOf = std::function<std::string()>;

// Counts one thread's reads. While they are quick, it touches nothing that threads share.
class ReadMeter {
 public:
  // `meter` and `lane` must outlive the ReadMeter.
  ReadMeter(WorkMeter& meter, const WorkMeter::Lane& lane) : meter_(meter), lane_(lane) {}
  ReadMeter(const ReadMeter&) = delete;
  ~ReadMeter();

  void start() {
    if (expects_slow_) announce();
  }
  // `blocked` is what BlockMeter tells.
  template <class Name>
  void stop(Clock::duration blocked, size_t bytes, const Name& name) {
    if (expects_slow_ || blocked.count() > 0) record(blocked, bytes, name);
  }

 private:
  void announce();
  void record(Clock::duration blocked, size_t bytes, const NameOf& name);

  WorkMeter& meter_;
  const WorkMeter::Lane& lane_;
  bool expects_slow_ = true;
  int others_in_flight_ = -1;  // while a read is announced
};

// Counts the work of one decoding thread. It sums a stretch of rows by itself, and adds the sum to
// the WorkMeter in finish().
class DecodeMeter {
 public:
  // `meter` must outlive it.
  explicit DecodeMeter(WorkMeter& meter);

  const WorkMeter::Lane& lane() const { return lane_; }

  // Records time in which the thread waited for its own read.
  void stall(Clock::duration time) { stalled_ += time; }
  // Like stall(), for time in which the thread waited for another thread's read.
  void waited_since(Clock::time_point started, const NameOf& name);
  void count(ByteView image) {
    if (rows_++ == 0) note_format(image);
    bytes_ += image.size();
  }
  // Adds all that was counted since the last call to the WorkMeter. That work lay between `started`
  // and `now`.
  void finish(Clock::time_point started, Clock::time_point now);

 private:
  void note_format(ByteView image);

  WorkMeter& meter_;
  const WorkMeter::Lane lane_;
  uint64_t rows_ = 0;
  uint64_t bytes_ = 0;
  Clock::duration stalled_{};
  WorkCounters counters_;
  ThreadTimes cpu_read_ = ThreadTimes::now();
};

}  // namespace stoker

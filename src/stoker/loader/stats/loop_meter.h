// Times the trainer's side of a loader. One thread at a time may call a meter and its passes.
#pragma once

#include <memory>

#include "stoker/loader/stats/counters.h"
#include "stoker/loader/stats/work_meter.h"

namespace stoker {

// The counters of a stretch of a run.
struct Counters {
  LoopCounters loop;
  WorkCounters work;
  double run_seconds = 0;               // of all steps and their waits so far
  RequestCounts requests_of_pass = {};  // the latest alone, however short it is
};

// Sums up all passes of one loader.
class LoopMeter {
 public:
  // `work` is the meter that the loader's pipelines get.
  explicit LoopMeter(std::shared_ptr<WorkMeter> work) : work_(std::move(work)) {}

  const std::shared_ptr<WorkMeter>& work() const { return work_; }

  // The counters of the latest pass, plus those of earlier passes if it is too short to judge by.
  // Older passes are left out: a first epoch that filled a cache says nothing about the present.
  Counters recent() const;

 private:
  friend class PassMeter;

  void begin_pass();

  const std::shared_ptr<WorkMeter> work_;
  bool has_begun_ = false;
  bool has_stepped_ = false;
  double run_seconds_ = 0;
  LoopCounters earlier_;
  LoopCounters latest_;
  // The work meter's totals when earlier_ and latest_ began.
  WorkCounters before_earlier_;
  WorkCounters before_latest_;
  WorkCounters before_pass_;
};

// Times one pass. Time before its first request and after its last batch is not counted.
class PassMeter {
 public:
  // Construct it when the trainer asks for the first batch.
  explicit PassMeter(std::shared_ptr<LoopMeter> loop);

  // The trainer asked for a batch, slept for `asleep` on threads or workers, and has it at `now`.
  void deliver(Clock::time_point asked, std::chrono::nanoseconds asleep, Clock::time_point now,
               uint64_t samples);

 private:
  const std::shared_ptr<LoopMeter> loop_;
  const bool is_restart_;
  uint64_t batches_ = 0;
  Clock::time_point delivered_;
  WorkMeter::Lane lane_;
};

}  // namespace stoker

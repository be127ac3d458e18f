#include "stoker/loader/stats/loop_meter.h"

#include <algorithm>
#include <utility>

namespace stoker {
namespace {

constexpr double kEnoughSteps = 16;

}  // namespace

Counters LoopMeter::recent() const {
  const bool enough = latest_.steps.count() >= kEnoughSteps;
  const WorkCounters total = work_->total();
  Counters counters{latest_, combine(total, enough ? before_latest_ : before_earlier_, -1),
                    run_seconds_, combine(total, before_pass_, -1).requests};
  if (!enough) counters.loop += earlier_;
  // Lone reads count from the start of the run: they are few, and come before the read-ahead is
  // deep.
  counters.work.lone_reads = total.lone_reads;
  counters.work.lone_logarithms = total.lone_logarithms;
  return counters;
}

void LoopMeter::begin_pass() {
  before_pass_ = work_->total();
  if (latest_.steps.count() < kEnoughSteps) return;
  earlier_ = std::exchange(latest_, {});
  before_earlier_ = std::exchange(before_latest_, work_->total());
}

PassMeter::PassMeter(std::shared_ptr<LoopMeter> loop)
    : loop_(std::move(loop)),
      is_restart_(std::exchange(loop_->has_begun_, true)),
      lane_(*loop_->work(), WorkMeter::Role::kTrainer) {
  loop_->begin_pass();
}

void PassMeter::deliver(Clock::time_point asked, std::chrono::nanoseconds asleep,
                        Clock::time_point now, uint64_t samples) {
  LoopCounters& counters = loop_->latest_;
  const double wait = seconds_of(now - asked);
  ++counters.batches;
  counters.samples += static_cast<double>(samples);
  if (batches_ == 0) {
    counters.startup_seconds += wait;
    counters.restarts += is_restart_ ? 1 : 0;
    counters.restart_seconds += is_restart_ ? wait : 0;
  } else if (!std::exchange(loop_->has_stepped_, true)) {
    // The first step compiles, tunes and allocates.
    counters.startup_seconds += seconds_of(now - delivered_);
  } else {
    counters.steps.add({.seconds = seconds_of(asked - delivered_)});
    counters.steady_samples += static_cast<double>(samples);
    counters.wait_seconds += wait;
    counters.longest_wait = std::max(counters.longest_wait, wait);
    loop_->run_seconds_ += seconds_of(now - delivered_);
    counters.asleep_seconds += seconds_of(asleep);
  }

  if (lane_) {
    if (batches_ > 0) lane_.span("step", delivered_, asked, {{"batch", batches_ - 1}});
    lane_.span(batches_ == 0 ? "start the pass" : "wait for data", asked, now,
               {{"batch", batches_}});
  }
  ++batches_;
  delivered_ = now;
}

}  // namespace stoker

#pragma once

#include <chrono>
#include <memory>

#include "bindings.h"
#include "stoker/loader/stats/work_meter.h"

namespace stoker {

// For as long as it lives, the calling thread waits for a loader's threads or workers.
class Asleep {
 public:
  Asleep() = default;
  Asleep(const Asleep&) = delete;
  ~Asleep();

 private:
  const Clock::time_point started_ = Clock::now();
};

// By value, because a shared_ptr from Python would bring a deleter that takes the GIL.
struct MeterHandle {
  std::shared_ptr<WorkMeter> meter;
  WorkCounters reported = {};  // by this worker to its trainer
};

}  // namespace stoker

// The counters behind a loader's statistics. Times are in seconds.
#pragma once

#include <array>
#include <bit>

#include "stoker/metrics/step_times.h"
#include "stoker/metrics/thread_usage.h"
#include "stoker/remote/request_counts.h"

namespace stoker {

// What went into making batches, summed over threads and processes. It holds only doubles.
struct WorkCounters {
  // Reads that took long enough to have gone to storage. One may fetch several samples.
  double slow_reads = 0;
  double slow_read_bytes = 0;
  double slow_read_seconds = 0;
  // The part of slow_read_seconds in which no bytes moved: see take_time_spent_opening().
  double open_seconds = 0;
  // The slow reads that started with at most one other in flight, and the sum of the logarithms of
  // their seconds, without the time for opening.
  double lone_reads = 0;
  double lone_logarithms = 0;
  RequestCounts requests;

  // The work of the decoding threads, while they have rows to work on.
  double decoded = 0;
  double decoded_bytes = 0;
  double stall_seconds = 0;   // waiting for bytes
  double decode_seconds = 0;  // all else
  double decode_cpu_seconds = 0;
  // The formats of a few of the images.
  double seen_jpeg = 0;
  double seen_tiles = 0;
  double seen_other = 0;

  // Counted only for a dataset with a cache.
  double cache_hits = 0;
  double cache_misses = 0;

  // Python steps, in workers or in the trainer.
  double python_samples = 0;
  ThreadUsage python;
  double python_idle_seconds = 0;  // waiting for the native steps before them
};

using WorkNumbers = std::array<double, sizeof(WorkCounters) / sizeof(double)>;

// a + factor * b
WorkCounters combine(const WorkCounters& a, const WorkCounters& b, double factor = 1);

// The training loop as the loader sees it: it asks, waits, gets a batch and takes a step.
struct LoopCounters {
  double batches = 0;
  double samples = 0;
  // The wait for the first batch of each pass, plus the first step of the run.
  double startup_seconds = 0;
  // The passes after the first, and the wait for their first batches.
  double restarts = 0;
  double restart_seconds = 0;

  // All later batches: the step before each, and the wait for it.
  StepTimes steps;
  double steady_samples = 0;
  double wait_seconds = 0;
  double longest_wait = 0;
  double asleep_seconds = 0;  // the part of wait_seconds spent waiting for threads and workers

  LoopCounters& operator+=(const LoopCounters& more);
};

}  // namespace stoker

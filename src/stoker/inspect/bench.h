// Measures a dataset's storage and its decoding, apart and together, with no training script.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "stoker/inspect/dataset_probe.h"
#include "stoker/loader/stats/diagnosis.h"

namespace stoker::inspect {

struct BenchOptions {
  int threads = 0;  // for decoding; 0 means rank_cpus()
  int image_side = 224;
  // The time for each of the four measurements. Slow reads that have begun are waited for.
  std::chrono::nanoseconds time = std::chrono::milliseconds(1200);
  // Storage that gives no answer for this long is taken for dead.
  std::chrono::nanoseconds patience = std::chrono::seconds(15);
  std::function<void(std::string_view doing)> on_progress = [](std::string_view) {};
};

struct BenchMeasurements {
  // Storage, with one read at a time.
  double seconds_per_request = 0;  // for one byte of an open file
  double seconds_per_sample = 0;   // with opening the file, if it has one of its own
  double transfer_per_sample = 0;  // what its other bytes add to the first
  bool from_memory = false;        // most reads never slept, so storage was not measured
  // Storage, with as many reads at once as helped.
  int reads_at_once = 0;
  bool saturated = false;  // more did not help
  // The share of the requests that a server told to slow down, if that took much of the time.
  double throttled_share = 0;
  double read_samples_per_second = 0;
  double bytes_per_sample = 0;

  // Decoding, from bytes in memory.
  int threads = 0;
  double decoded_samples_per_second = 0;
  double decoder_cpu_share = 0;
  double jpeg_share = 0;
  double tile_share = 0;

  double together_samples_per_second = 0;
  // The first thing that went wrong with a sample, if anything did.
  std::string problem = {};
};

// Both functions work on threads that they abandon if storage is dead, and then throw IoError. So
// `files` must live for ever in that case. They also throw what probe_dataset() throws, and the
// first error if no sample can be loaded.
DatasetProbe probe_for_bench(const std::string& path, const BenchOptions& options,
                             FileSystem& files);
BenchMeasurements bench(const DatasetProbe& probe, const BenchOptions& options, FileSystem& files);

// The findings that advice.h puts into words. Their limit is storage or decoding.
Findings diagnose(const BenchMeasurements& measured);

}  // namespace stoker::inspect

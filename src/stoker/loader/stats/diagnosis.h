// What limits a run, as a pure function of its counters. docs/reference/stats.md gives the rules.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "stoker/loader/stats/loop_meter.h"

namespace stoker {

enum class Limit : uint8_t {
  kUnknown,
  kModel,
  kStorageLatency,
  kStorageBandwidth,
  kStorageThrottling,
  kDecoding,
  kPython
};

// As programs see it: "storage_latency".
std::string_view name_of(Limit limit);

// How a loader is set up, as far as advice depends on it.
struct Setup {
  enum class Data : uint8_t { kFolder, kList, kPack, kTars, kMemory, kPython };

  Data data = Data::kFolder;
  std::string path = {};         // of a folder, a pack or tars
  std::string file_system = {};  // its type, if that is remote
  uint64_t samples = 0;          // 0 if unknown
  int shrunk_to = 0;             // a pack's --short-side
  int image_side = 0;            // the longer side in a batch; 0 if unknown

  bool has_cache = false;
  bool cache_is_full = false;
  uint64_t cache_budget = 0;

  bool shuffles = true;
  bool in_blocks = false;
  int batch_size = 0;
  int cpus = 1;
  int threads = 1;

  // The Python steps, dataset class or collate_fn, by name. Empty if the core makes whole batches.
  std::string python_step = {};
  std::string python_sampler = {};
  int workers = 0;
  bool persistent_workers = false;
  bool is_stream = false;  // an iterable dataset
  bool is_torchs = false;  // whether it is torch's own loader, which stoker.feed() serves

  // False for torchvision's datasets, whose cache the loader or the environment sets.
  bool takes_cache_arguments = true;

  // What deferring has seen of the Python steps.
  struct Deferred {
    double pixel_share = 0;  // of their time, spent on pixels in the core
    double jpeg_share = 0;   // of the samples: JPEGs that were decoded, and not from tiles
    double cache_hit_share = 0;
    bool opens_images = false;  // whether the dataset opens image files by their paths
    bool reads_ahead = false;   // whether most of those were read ahead
    bool is_on = true;
    // Places in the user's code, such as "train.py:41 (GaussianBlur)". Empty if there is none.
    std::string slowest_line = {};
    double slowest_share = 0;       // of their time
    std::string forcing_line = {};  // needs all pixels of most files
  };
  Deferred deferred = {};
};

// A verdict with the figures behind it. A figure that was not measured is 0.
struct Findings {
  // Where Python's time goes.
  enum class Python : uint8_t { kComputing, kAsleep, kInTrainer };

  Limit limit = Limit::kUnknown;
  Python python = Python::kComputing;

  double waited = 0;  // a share of wait_seconds + model_seconds
  double wait_seconds = 0;
  double model_seconds = 0;
  double startup_seconds = 0;
  double pause_seconds = 0;
  double outage_seconds = 0;  // one wait that is unlike all others, and a part of pause_seconds
  double batches = 0;
  double samples = 0;
  double samples_per_second = 0;
  double model_samples_per_second = 0;  // if it never waited; 0 for a loop with no model
  double seconds_per_restart = 0;
  double restart_share = 0;

  double seconds_per_read = 0;
  double read_bytes_per_second = 0;
  double link_bytes_per_second = 0;  // the most that storage can give
  double bytes_per_sample = 0;
  double cache_hit_share = 0;
  RequestCounts requests = {};  // of the latest pass
  double throttled_share = 0;   // of the requests

  double decode_seconds_per_sample = 0;  // of one thread
  double decoder_cpu_share = 0;          // how much of a CPU a busy thread got
  double jpeg_share = 0;
  double tile_share = 0;

  double python_seconds_per_sample = 0;
  double trainer_seconds_per_batch = 0;  // the loader's own work in the trainer's thread
  double reads_at_once = 0;
};

// Whether reads that took `read_seconds` together lost much of that to a server's "slow down".
bool is_throttled(const RequestCounts& requests, double read_seconds);

Findings diagnose(Counters counters, const Setup& setup);

// Whether to warn the user: a real model has waited for data much of the time, in a long run.
bool is_starved(Counters counters);

}  // namespace stoker

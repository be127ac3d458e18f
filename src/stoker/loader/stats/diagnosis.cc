#include "stoker/loader/stats/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "stoker/text/humanize.h"

namespace stoker {
namespace {

// A trainer that waits for less of its time is fed.
constexpr double kFed = 0.1;
// A loop whose usual step is shorter only measures the loader.
constexpr double kShortestModelStep = 1e-3;
// Decoders that storage keeps up with hardly ever stall.
constexpr double kStalled = 0.2;
// Reads that take this many times as long together as alone are standing in a queue.
constexpr double kQueued = 2.5;
// Smaller requests cost a server more in their number than in their bytes.
constexpr double kSmallRequest = 8e3;

// A single wait that outweighs all the others, as when a file server is away, tells nothing of what
// limits the run. Takes it out of the counters, and returns its seconds.
double take_outage(Counters& counters, const Setup& setup) {
  LoopCounters& loop = counters.loop;
  const double outage = loop.longest_wait;
  const double others = loop.wait_seconds - outage;
  const double usual = ratio(others + loop.steps.seconds(), loop.steps.count());
  if (loop.steps.count() < 16 || outage < std::max({2.0, 30 * usual, 2 * others})) return 0;
  const auto lessen = [outage](double& seconds, int hands) {
    seconds = std::max(0.0, seconds - outage * std::max(hands, 1));
  };
  loop.wait_seconds = others;
  lessen(loop.asleep_seconds, 1);
  WorkCounters& work = counters.work;
  lessen(work.stall_seconds, setup.threads);
  if (setup.data != Setup::Data::kPython) {
    lessen(work.python_idle_seconds, setup.workers);
  } else if (work.python.blocked_seconds >= outage / 2) {
    const double blocked = work.python.blocked_seconds;
    lessen(work.python.blocked_seconds, setup.workers);
    lessen(work.python.storage_seconds, setup.workers);
    work.python.seconds -= blocked - work.python.blocked_seconds;
  }
  return outage;
}

void describe_loop(const LoopCounters& loop, Findings& found) {
  const double steps = loop.steps.count();
  found.model_seconds = loop.steps.without_pauses(loop.wait_seconds).seconds;
  found.pause_seconds = std::max(0.0, loop.steps.seconds() - found.model_seconds);
  found.wait_seconds = loop.wait_seconds;
  found.startup_seconds = loop.startup_seconds;
  found.batches = loop.batches;
  found.samples = loop.samples;

  const double steady = found.wait_seconds + found.model_seconds;
  found.waited = ratio(found.wait_seconds, steady);
  found.samples_per_second = ratio(loop.steady_samples, steady);
  if (loop.steps.median() >= kShortestModelStep) {
    found.model_samples_per_second = ratio(loop.steady_samples, found.model_seconds);
  }
  found.seconds_per_restart = ratio(loop.restart_seconds, loop.restarts);
  found.restart_share = ratio(loop.restart_seconds, loop.restart_seconds + steady);
  found.trainer_seconds_per_batch = ratio(loop.wait_seconds - loop.asleep_seconds, steps);
}

// Reads from a cache's disk may count as slow too, but add little to the time.
double source_reads(const WorkCounters& work) {
  return work.cache_misses > 0 ? std::min(work.slow_reads, work.cache_misses) : work.slow_reads;
}

void describe_work(const WorkCounters& work, const Setup& setup, Findings& found) {
  const double elapsed = found.startup_seconds + found.wait_seconds + found.model_seconds;
  found.python_seconds_per_sample = ratio(work.python.seconds, work.python_samples);
  if (setup.data == Setup::Data::kPython) {
    found.seconds_per_read = ratio(work.python.storage_seconds, work.python_samples);
    found.bytes_per_sample = ratio(work.python.bytes_read, work.python_samples);
    found.read_bytes_per_second = found.bytes_per_sample * found.samples_per_second;
    found.cache_hit_share = setup.deferred.cache_hit_share;
    return;
  }
  found.bytes_per_sample = ratio(work.decoded_bytes, work.decoded);
  found.seconds_per_read = ratio(work.slow_read_seconds, source_reads(work));
  found.reads_at_once = ratio(work.slow_read_seconds, elapsed);
  const double bytes = work.cache_misses > 0 ? work.cache_misses * found.bytes_per_sample : 1e300;
  found.read_bytes_per_second = ratio(std::min(work.slow_read_bytes, bytes), elapsed);
  found.cache_hit_share = ratio(work.cache_hits, work.cache_hits + work.cache_misses);
  found.decode_seconds_per_sample = ratio(work.decode_seconds, work.decoded);
  found.decoder_cpu_share = std::min(1.0, ratio(work.decode_cpu_seconds, work.decode_seconds));
  const double seen = work.seen_jpeg + work.seen_tiles + work.seen_other;
  found.jpeg_share = ratio(work.seen_jpeg, seen);
  found.tile_share = ratio(work.seen_tiles, seen);
}

// On a full link, more reads at once only make each one slower.
Limit storage_limit(const WorkCounters& work) {
  if (is_throttled(work.requests, work.slow_read_seconds)) return Limit::kStorageThrottling;
  const double together = ratio(work.slow_read_seconds - work.open_seconds, source_reads(work));
  // A geometric mean, since they are few and one may have been held up.
  const double alone = work.lone_reads > 0 ? std::exp(work.lone_logarithms / work.lone_reads) : 0;
  const bool queued = ratio(together, alone) >= kQueued;
  const bool for_bytes = ratio(work.slow_read_bytes, work.slow_reads) >= kSmallRequest &&
                         ratio(work.open_seconds, work.slow_read_seconds) < 0.75;
  return queued && for_bytes ? Limit::kStorageBandwidth : Limit::kStorageLatency;
}

Limit native_limit(const WorkCounters& work) {
  const double stalled = ratio(work.stall_seconds, work.stall_seconds + work.decode_seconds);
  return stalled >= kStalled && work.slow_reads > 0 ? storage_limit(work) : Limit::kDecoding;
}

void find_limit(const Counters& counters, const Setup& setup, Findings& found) {
  const LoopCounters& loop = counters.loop;
  const WorkCounters& work = counters.work;
  double own_work = loop.wait_seconds - loop.asleep_seconds;
  // The share of the time that Python steps wait for the native ones before them.
  double idle = ratio(work.python_idle_seconds, work.python_idle_seconds + work.python.seconds);
  if (work.python_samples == 0) {
    idle = 1;
  } else if (setup.workers == 0) {
    own_work -= found.python_seconds_per_sample * loop.steady_samples;
    idle = ratio(loop.asleep_seconds, loop.wait_seconds);
  }

  const Limit native = native_limit(work);
  if (setup.workers > 0 && native != Limit::kDecoding) {
    // Where the trainer's process reads for them, workers lack tasks and not samples.
    idle = std::max(idle,
                    1 - found.python_seconds_per_sample * found.samples_per_second / setup.workers);
  }
  found.limit = Limit::kPython;
  if (own_work > loop.wait_seconds / 2) {
    found.python = Findings::Python::kInTrainer;
  } else if (idle > (native == Limit::kDecoding ? 0.5 : kStalled)) {
    // Storage works beside Python, while decoding takes its CPUs.
    found.limit = native;
  } else if (work.python.blocked_seconds > work.python.seconds / 2) {
    found.python = Findings::Python::kAsleep;
    if (setup.data == Setup::Data::kPython &&
        work.python.storage_seconds > work.python.blocked_seconds / 2) {
      found.limit = Limit::kStorageLatency;
    }
  }
}

}  // namespace

std::string_view name_of(Limit limit) {
  constexpr std::array kNames = {
      "unknown",  "model", "storage_latency", "storage_bandwidth", "storage_throttling",
      "decoding", "python"};
  return kNames[static_cast<size_t>(limit)];
}

bool is_throttled(const RequestCounts& requests, double read_seconds) {
  return ratio(requests.throttled_seconds, read_seconds) >= 0.25;
}

Findings diagnose(Counters counters, const Setup& setup) {
  Findings found;
  found.outage_seconds = take_outage(counters, setup);
  describe_loop(counters.loop, found);
  found.pause_seconds += found.outage_seconds;
  describe_work(counters.work, setup, found);
  found.requests = counters.requests_of_pass;
  found.throttled_share = ratio(counters.work.requests.throttled, counters.work.requests.sent);
  if (counters.loop.steps.count() == 0) return found;
  found.limit = Limit::kModel;
  if (found.waited >= kFed) find_limit(counters, setup, found);
  if (found.limit == Limit::kStorageBandwidth) {
    found.link_bytes_per_second = found.read_bytes_per_second;
  }
  return found;
}

bool is_starved(Counters counters) {
  take_outage(counters, {});
  if (counters.run_seconds < 10 || counters.loop.steps.count() < 16) return false;
  Findings found;
  describe_loop(counters.loop, found);
  return found.model_samples_per_second > 0 && found.waited >= 0.3;
}

}  // namespace stoker

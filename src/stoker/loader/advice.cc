#include "stoker/loader/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "stoker/text/humanize.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Data = Setup::Data;
using Python = Findings::Python;

// The size of tiles against their JPEG's, and how many times faster they load (docs/benchmarks.md).
constexpr double kTileGrowth = 1.3;
constexpr double kTileSpeedup = 4;
// What a shrunk photograph takes for each pixel of its short side's square.
constexpr double kShrunkBytesPerPixel = 0.5;
// A part of the Python steps' time that is worth naming.
constexpr double kNotableShare = 0.3;

std::string per_second(double bytes) { return about_bytes(bytes) + "/s"; }

class Advisor {
 public:
  Advisor(const Findings& found, const Setup& setup) : found_(found), setup_(setup) {}

  std::string cause() const {
    switch (found_.limit) {
      case Limit::kUnknown:
        return "the loader has given too few batches to tell what limits the run";
      case Limit::kModel:
        return "the model is the limit";
      case Limit::kStorageLatency:
        return fmt::format("storage latency is the limit ({} {}{}{}{})",
                           about_seconds(found_.seconds_per_read),
                           setup_.data == Data::kPython ? "a sample in " + python_step()
                           : has_files()                ? "for each file"
                                                        : "for each request",
                           on_file_system(), reads_at_once(),
                           setup_.data == Data::kPython ? python_details() : "");
      case Limit::kStorageBandwidth:
        return fmt::format("storage bandwidth is the limit ({}{}, at {} a sample)",
                           per_second(found_.link_bytes_per_second), on_file_system(),
                           about_bytes(found_.bytes_per_sample));
      case Limit::kStorageThrottling:
        return fmt::format(
            "throttling is the limit (the server told {} of the requests to slow down)",
            percent(found_.throttled_share));
      case Limit::kDecoding:
        return fmt::format("{} is the limit ({} an image on {}{})",
                           setup_.data == Data::kMemory ? "transforming" : "decoding",
                           about_seconds(found_.decode_seconds_per_sample),
                           counted(setup_.threads, "thread"), crowding());
      case Limit::kPython:
        break;
    }
    if (found_.python == Python::kInTrainer) {
      return fmt::format("Python code in the trainer's own thread is the limit ({} a batch)",
                         about_seconds(found_.trainer_seconds_per_batch));
    }
    return fmt::format(
        "Python code is the limit ({} {} {} a sample, {}{})", python_step(),
        found_.python == Python::kAsleep ? "sleeps or waits for most of its" : "takes",
        about_seconds(found_.python_seconds_per_sample),
        setup_.workers == 0 ? "in the trainer's process"
                            : "in " + counted(setup_.workers, "worker"),
        python_details());
  }

  std::string step() const {
    switch (found_.limit) {
      case Limit::kUnknown:
        return "ask again after a few more";
      case Limit::kModel:
        return for_model();
      case Limit::kStorageLatency:
        if (setup_.data == Data::kPython) return for_python_reads();
        return cache_will_help() ? let_cache_fill() : for_latency();
      case Limit::kStorageThrottling:  // Fewer requests cure it, as they cure latency.
        return cache_will_help() ? let_cache_fill() : for_latency();
      case Limit::kStorageBandwidth:
        return cache_will_help() ? let_cache_fill() : for_bandwidth();
      case Limit::kDecoding:
        return for_decoding();
      case Limit::kPython:
        break;
    }
    return found_.python == Python::kInTrainer ? for_trainer() : for_python();
  }

 private:
  // The set-up

  bool has_files() const { return setup_.data == Data::kFolder || setup_.data == Data::kList; }
  bool has_tiles() const { return found_.tile_share >= 0.5; }
  const Setup::Deferred& deferred() const { return setup_.deferred; }
  std::string python_step() const { return printable(setup_.python_step); }

  bool has_slow_line() const {
    return !deferred().slowest_line.empty() && deferred().slowest_share >= kNotableShare;
  }
  std::string python_details() const {
    std::string text;
    if (has_slow_line()) {
      text += fmt::format("; {} of it at {}", percent(deferred().slowest_share),
                          printable(deferred().slowest_line));
    }
    if (deferred().pixel_share >= kNotableShare) {
      text += fmt::format("; {} of it on deferred pixels", percent(deferred().pixel_share));
      if (!deferred().forcing_line.empty()) {
        text += fmt::format(", since {} needs whole images", printable(deferred().forcing_line));
      }
    }
    return text;
  }

  std::string on_file_system() const {
    return setup_.file_system.empty() ? "" : " on " + printable(setup_.file_system);
  }

  // A read's time includes its wait behind the others.
  std::string reads_at_once() const {
    if (found_.reads_at_once < 2) return "";
    return fmt::format(", with about {} at once", about(std::round(found_.reads_at_once)));
  }

  bool is_crowded() const { return found_.decoder_cpu_share > 0 && found_.decoder_cpu_share < 0.5; }
  std::string crowding() const {
    if (!is_crowded()) return "";
    return fmt::format(", with only {} of a CPU for {}", percent(found_.decoder_cpu_share),
                       setup_.threads == 1 ? "it" : "each");
  }

  // How many threads or workers it takes to feed the model. 0 if there is no model.
  int hands_needed(double seconds_per_sample) const {
    return static_cast<int>(
        std::min(std::ceil(1.1 * seconds_per_sample * found_.model_samples_per_second), 1e4));
  }
  // More than `now`, and no more than `most`.
  int hands_to_ask_for(double seconds_per_sample, int now, int most) const {
    const int needed = hands_needed(seconds_per_sample);
    return needed == 0 ? most : std::min(std::max(needed, now + 1), most);
  }

  // Packs

  std::string pack_command(std::string_view options = "") const {
    if (setup_.data == Data::kList) {
      return options.empty() ? "stoker.pack(dataset, PACK)"
             : options == " --keep-original"
                 ? "stoker.pack(dataset, PACK, keep_original=True)"
                 : fmt::format("stoker.pack(dataset, PACK, short_side={})", short_side());
    }
    const bool is_source = setup_.data != Data::kPack && !setup_.path.empty();
    return fmt::format("`stoker pack {} PACK{}`", is_source ? pasteable(setup_.path) : "SOURCE",
                       options);
  }

  // Leaves a random crop room: 320 for images of 224.
  int short_side() const {
    return setup_.image_side > 0 ? round_up(setup_.image_side * 10 / 7, 32) : 320;
  }
  double shrinkage() const {
    const double side = short_side();
    return found_.bytes_per_sample / (kShrunkBytesPerPixel * side * side);
  }
  bool can_shrink() const {
    const bool is_small = setup_.shrunk_to > 0 && setup_.shrunk_to < short_side() * 5 / 4;
    return setup_.data != Data::kMemory && !is_small && shrinkage() >= 1.5;
  }
  std::string shrink() const {
    return fmt::format("shrink the images once with {} (lossy, and about {} times smaller)",
                       pack_command(fmt::format(" --short-side {}", short_side())),
                       about(shrinkage()));
  }

  // Whether tiles would need more of the link than it has, so that they would gain little.
  bool tiles_would_choke() const {
    const double link = found_.link_bytes_per_second;
    return link > 0 && link < 2 * kTileGrowth * found_.bytes_per_sample * found_.samples_per_second;
  }

  // The cache

  double cache_bytes_needed() const {
    return static_cast<double>(setup_.samples) * found_.bytes_per_sample *
           (1 + (kTileGrowth - 1) * found_.jpeg_share);
  }
  bool cache_is_warm() const { return setup_.has_cache && found_.cache_hit_share >= 0.98; }
  bool cache_will_help() const {
    const auto budget = static_cast<double>(setup_.cache_budget);
    return setup_.has_cache && !cache_is_warm() && !setup_.cache_is_full &&
           (budget == 0 || budget >= cache_bytes_needed());
  }
  std::string let_cache_fill() const {
    return fmt::format(
        "let the cache fill, since it served only {} of these samples and will serve "
        "all from the next epoch on",
        percent(found_.cache_hit_share));
  }
  std::string use_cache() const {
    const std::string room = about_bytes(cache_bytes_needed());
    if (setup_.cache_is_full && static_cast<double>(setup_.cache_budget) >= cache_bytes_needed()) {
      return fmt::format(
          "make room for about {} in the cache, which is full and served {} of the samples: delete "
          "its folder if it holds datasets that you no longer use, or free space on its disk",
          room, percent(found_.cache_hit_share));
    }
    if (setup_.has_cache) {
      return fmt::format(
          "raise {} from {} to about {}, since the cache {} and served {} of the samples",
          setup_.takes_cache_arguments ? "cache_size" : "the loader's cache_size",
          about_bytes(static_cast<double>(setup_.cache_budget)), room,
          setup_.cache_is_full ? "is full" : "cannot hold them all",
          percent(found_.cache_hit_share));
    }
    return (setup_.takes_cache_arguments ? "give the dataset a cache= on a local disk"
                                         : "give the loader a cache= on a local disk") +
           (setup_.samples > 0 ? fmt::format(" (about {} for all of it)", room) : "");
  }

  // The limits

  std::string for_model() const {
    if (found_.restart_share < 0.1 || found_.seconds_per_restart < 0.2) {
      return "there is nothing to gain in the loader";
    }
    const bool restarts_workers =
        setup_.workers > 0 && !setup_.persistent_workers && !setup_.python_step.empty();
    return fmt::format("{}, since each pass takes another {} to start ({} of the time)",
                       restarts_workers ? "pass persistent_workers=True" : "make the passes longer",
                       about_seconds(found_.seconds_per_restart), percent(found_.restart_share));
  }

  std::string for_latency() const {
    if (cache_is_warm()) {
      return "the cache has these samples, but checks each against its source once in a run, so "
             "move it to a faster disk only if the second epoch waits too";
    }
    std::string first;
    if (has_files()) {
      const std::string pack =
          tiles_would_choke() ? pack_command(" --keep-original") : pack_command();
      first = fmt::format(
          "pack the images with {} and load stoker.Shards(PACK){}, which reads many "
          "in one request",
          pack, setup_.shuffles ? " with shuffle=\"blocks\"" : "");
    } else if (setup_.in_blocks) {
      first = "raise block_size, so that each request fetches more samples";
    } else if (setup_.shuffles) {
      first = "pass shuffle=\"blocks\", which reads many samples in one request";
    } else {
      return use_cache();
    }
    return first + ", or " + use_cache();
  }

  std::string for_bandwidth() const {
    if (cache_is_warm()) return "move the cache, which has these samples, to a faster disk";
    std::string exact = use_cache();
    // Tiles are larger than their JPEGs, and a cache makes its own.
    if (setup_.data == Data::kPack && has_tiles() && setup_.shrunk_to == 0 && !setup_.has_cache) {
      exact = "pack with --keep-original, which is a quarter smaller than tiles, and " + exact;
    } else if (has_files() && !setup_.has_cache) {
      exact += ", over the files or a --keep-original pack";
    }
    if (can_shrink()) return shrink() + ", or, for the same pixels, " + exact;
    if (found_.model_samples_per_second == 0) return exact;
    return fmt::format("{}, or find storage that gives {}", exact,
                       per_second(found_.model_samples_per_second * found_.bytes_per_sample));
  }

  std::string for_decoding() const {
    if (setup_.threads < setup_.cpus && !is_crowded() && setup_.python_step.empty()) {
      return fmt::format(
          "raise threads from {} to {}", setup_.threads,
          hands_to_ask_for(found_.decode_seconds_per_sample, setup_.threads, setup_.cpus));
    }
    // The JPEGs of a warm cache are those that cannot become tiles.
    if (found_.jpeg_share >= 0.5 && !cache_is_warm()) {
      if (cache_will_help()) return let_cache_fill();
      if (setup_.has_cache) return use_cache();
      if (tiles_would_choke()) {
        return fmt::format("the link's {} is too thin for tiles, so {}{}",
                           per_second(found_.link_bytes_per_second),
                           can_shrink() ? shrink() + ", or " : "", use_cache());
      }
      return use_tiles();
    }
    const double cpu_seconds = found_.decode_seconds_per_sample * found_.decoder_cpu_share;
    const int needed = hands_needed(cpu_seconds);
    const std::string cpus =
        is_crowded() && needed <= setup_.cpus
            ? "free the CPUs from other work, or lower the model's threads"
        : needed > setup_.cpus
            ? fmt::format("give this process about {} CPUs in place of {}", needed, setup_.cpus)
            : "give this process more CPUs than its " + std::to_string(setup_.cpus);
    return can_shrink() ? shrink() + ", or " + cpus : cpus + ", or move augmentation to the GPU";
  }

  std::string use_tiles() const {
    const double link = found_.link_bytes_per_second;
    // How many times as many images the link carries as tiles, if it is known.
    const double room =
        link > 0 ? link / (kTileGrowth * found_.bytes_per_sample * found_.samples_per_second)
                 : kTileSpeedup;
    std::string text = fmt::format(
        "pack the images as tiles with {} and load stoker.Shards(PACK), which gives the same "
        "pixels about {} times as fast",
        pack_command(), room < kTileSpeedup ? about(room) : fmt::format("{}", kTileSpeedup));
    if (room < kTileSpeedup) {
      return fmt::format("{} and then fills the link's {}, or {}", text, per_second(link),
                         can_shrink() ? shrink() : use_cache());
    }
    if (setup_.file_system.empty() || link > 0) return text;
    double rate = kTileSpeedup * found_.samples_per_second;
    if (found_.model_samples_per_second > 0) rate = std::min(rate, found_.model_samples_per_second);
    return fmt::format("{} if {} gives {} (else {})", text, printable(setup_.file_system),
                       per_second(rate * kTileGrowth * found_.bytes_per_sample),
                       can_shrink()
                           ? fmt::format("add --short-side {}, which is lossy", short_side())
                           : use_cache());
  }

  std::string more_workers(int most) const {
    const int count = hands_to_ask_for(found_.python_seconds_per_sample, setup_.workers, most);
    return setup_.workers == 0
               ? fmt::format("set num_workers={}", count)
               : fmt::format("raise num_workers from {} to {}", setup_.workers, count);
  }
  // Workers that sleep need memory, but hardly a CPU.
  int most_sleeping_workers() const { return std::max({8 * setup_.cpus, 2 * setup_.workers, 16}); }

  // Empty if the cache has all that it can give.
  std::string cache_for_python() const {
    if (!setup_.has_cache) {
      return setup_.is_torchs ? "set STOKER_CACHE to a folder on a local disk"
                              : "give the loader a cache= on a local disk";
    }
    if (cache_is_warm()) return "";
    if (!setup_.cache_is_full) return let_cache_fill();
    return fmt::format(
        "raise {} from {} or free space on its disk, since the cache is full and served {} of the "
        "samples",
        setup_.is_torchs ? "STOKER_CACHE_SIZE" : "cache_size",
        about_bytes(static_cast<double>(setup_.cache_budget)), percent(found_.cache_hit_share));
  }

  std::string for_python_reads() const {
    const std::string workers = more_workers(most_sleeping_workers());
    if (!deferred().is_on) return "turn deferring on, which reads image files ahead, or " + workers;
    if (!deferred().opens_images) return workers + ", or copy the data to a local disk";
    const std::string cache = cache_for_python();
    std::string rest = cache.empty() ? workers : cache + ", or " + workers;
    if (deferred().reads_ahead || setup_.is_stream) return rest;
    return "keep the files' paths in a list on the dataset, so that they can be read ahead, or " +
           rest;
  }

  std::string cheaper_python() const {
    if (!deferred().is_on) return "turn deferring on if it works on images, or make it cheaper";
    const std::string cache = cache_for_python();
    const bool decodes = deferred().pixel_share >= kNotableShare && deferred().jpeg_share >= 0.5;
    if (has_slow_line() && deferred().slowest_share >= deferred().pixel_share) {
      return fmt::format("make {} cheaper, or move its work to the GPU",
                         printable(deferred().slowest_line));
    }
    if (decodes && !cache.empty()) return cache + " (its tiles decode faster, to the same pixels)";
    return fmt::format(
        "make it cheaper{}, or give this process more CPUs",
        setup_.is_torchs ? "" : " (print(loader.explain()) tells where its time goes)");
  }

  std::string for_python() const {
    if (found_.python == Python::kAsleep) return more_workers(most_sleeping_workers());
    const std::string rewrite = cheaper_python();
    if (setup_.workers < setup_.cpus) {
      const bool suffices = hands_needed(found_.python_seconds_per_sample) <= setup_.cpus;
      return more_workers(setup_.cpus) + (suffices ? "" : ", and " + rewrite);
    }
    return fmt::format("more workers will not help on {}, so {}", counted(setup_.cpus, "CPU"),
                       rewrite);
  }

  std::string for_trainer() const {
    if (found_.trainer_seconds_per_batch < 200e-6) {
      return fmt::format("raise batch_size{}, since that cost comes with every batch",
                         setup_.batch_size > 0 ? fmt::format(" from {}", setup_.batch_size) : "");
    }
    if (!setup_.python_sampler.empty()) {
      return fmt::format("speed up the sampler {}, which runs there",
                         printable(setup_.python_sampler));
    }
    if (setup_.workers > 0 && !setup_.python_step.empty()) {
      return "make each batch a few tensors or arrays, since other objects are unpickled there one "
             "by one";
    }
    return "look for another Python thread that holds the GIL, or for other work on the CPUs";
  }

  const Findings& found_;
  const Setup& setup_;
};

}  // namespace

std::string cause_of(const Findings& found, const Setup& setup) {
  return Advisor(found, setup).cause();
}

std::string next_step(const Findings& found, const Setup& setup) {
  return Advisor(found, setup).step();
}

std::string summary_of(const Findings& found, const Setup& setup) {
  const std::string rest = fmt::format("{}: {}.", cause_of(found, setup), next_step(found, setup));
  if (found.limit == Limit::kUnknown) return "So far " + rest;
  const std::string outage =
      found.outage_seconds == 0
          ? ""
          : fmt::format(
                " This leaves out a single wait of {}, as when storage is away for a while.",
                about_seconds(found.outage_seconds));
  return fmt::format("The trainer waited for data {} of the time, at {} samples a second, {} {}{}",
                     percent(found.waited), about(found.samples_per_second),
                     found.limit == Limit::kModel ? "so" : "because", rest, outage);
}

}  // namespace stoker

#include "stoker/inspect/bench.h"

#include <fmt/format.h>
#include <unistd.h>

#include <memory>
#include <string>

#include "commands.h"
#include "progress.h"
#include "source_options.h"
#include "stoker/loader/advice.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/mount.h"
#include "stoker/storage/measured_files.h"
#include "stoker/storage/path.h"
#include "stoker/text/humanize.h"
#include "stoker/text/report_json.h"
#include "stoker/text/text.h"

namespace stoker::cli {
namespace {

struct BenchArguments {
  std::string path;
  bool json = false;
  double seconds = 5;
  inspect::BenchOptions options;
};

struct BenchResult {
  inspect::DatasetProbe probe;
  Mount mount;
  inspect::BenchMeasurements measured;
  Findings found;
  Setup setup;

  bool counted_all() const { return probe.samples == probe.store->size(); }
  const char* kind() const {
    return probe.kind == Setup::Data::kFolder ? "folder"
           : probe.kind == Setup::Data::kPack ? "pack"
                                              : "tars";
  }
  std::string message() const {
    return fmt::format("A loader gets {} images a second here, and {}: {}.",
                       about(measured.together_samples_per_second), cause_of(found, setup),
                       next_step(found, setup));
  }
};

BenchResult measure_path(const BenchArguments& arguments) {
  ProgressLine progress;
  inspect::BenchOptions options = arguments.options;
  options.time = std::chrono::milliseconds(static_cast<int64_t>(arguments.seconds * 1000 / 5));
  options.on_progress = [&](std::string_view doing) { progress.show(doing); };

  BenchResult result;
  result.probe = inspect::probe_for_bench(arguments.path, options, uncached_files());
  result.mount = mount_of(result.probe.place);
  result.measured = inspect::bench(result.probe, options, uncached_files());
  result.found = diagnose(result.measured);
  result.setup = {.data = result.probe.kind,
                  .path = arguments.path,
                  .file_system = result.mount.is_remote() ? result.mount.type : "",
                  .samples = result.probe.samples,
                  .shrunk_to = result.probe.shrunk_to,
                  .image_side = options.image_side,
                  .cpus = rank_cpus(),
                  .threads = result.measured.threads};
  return result;
}

std::vector<std::string> notes_on(const BenchResult& result) {
  std::vector<std::string> notes;
  const inspect::BenchMeasurements& measured = result.measured;
  const double bytes = static_cast<double>(result.probe.samples) * measured.bytes_per_sample;
  const double memory =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (measured.from_memory) {
    notes.emplace_back(
        "The files came from memory: they lie there, or in a page cache that could not be emptied. "
        "A disk or server behind it was not measured.");
  } else if (result.found.limit != Limit::kDecoding && bytes < memory / 2 &&
             !result.mount.type.starts_with("fuse") && !is_url(result.probe.place)) {
    notes.push_back(fmt::format(
        "This was measured past the page cache. That has room for all {}, so epochs after the "
        "first may reach the {} images a second of decoding.",
        about_bytes(bytes), about(measured.decoded_samples_per_second)));
  }
  if (!measured.problem.empty()) {
    notes.push_back("Some images could not be loaded, and `stoker verify` lists them. The first: " +
                    measured.problem);
  }
  return notes;
}

void print_bench_text(const BenchResult& result) {
  const auto& [probe, mount, measured, found, setup] = result;
  fmt::print("{}: {}{} of {}{} images of about {}, on {}\n\n", printable(setup.path),
             probe.kind == Setup::Data::kTars ? "" : "a ", result.kind(),
             result.counted_all() ? "" : "an estimated ",
             result.counted_all() ? std::to_string(probe.samples)
                                  : about(static_cast<double>(probe.samples)),
             about_bytes(measured.bytes_per_sample),
             mount.type.empty() ? "an unknown file system"
                                : printable(fmt::format("{} ({})", mount.type, mount.source)));
  const auto row = [](std::string_view name, double rate, const std::string& rest) {
    fmt::print("  {:<10}{:>9} images a second{}\n", name, about(rate), rest);
  };
  row("Storage", measured.read_samples_per_second,
      fmt::format("   {}/s with {} at once; alone, {} an image and {} a request",
                  about_bytes(found.read_bytes_per_second), measured.reads_at_once,
                  about_seconds(measured.seconds_per_sample),
                  about_seconds(measured.seconds_per_request)));
  row("Decoding", measured.decoded_samples_per_second,
      fmt::format("   {0} at once, to random crops of {1}x{1}", measured.threads,
                  setup.image_side));
  row("Together", measured.together_samples_per_second, "");
  fmt::print("\n{}\n", result.message());
  for (const std::string& note : notes_on(result)) fmt::print("{}\n", note);
}

void print_bench_json(const BenchResult& result) {
  const auto& [probe, mount, measured, found, setup] = result;
  const ReportJson report = {
      {"version", 1},
      {"path", printable(setup.path)},
      {"kind", result.kind()},
      {"samples", probe.samples},
      {"samples_estimated", !result.counted_all()},
      {"bytes_per_sample", measured.bytes_per_sample},
      {"file_system", printable(mount.type)},
      {"mount_source", printable(mount.source)},
      {"storage",
       {{"samples_per_second", measured.read_samples_per_second},
        {"bytes_per_second", found.read_bytes_per_second},
        {"reads_at_once", measured.reads_at_once},
        {"seconds_per_request", measured.seconds_per_request},
        {"seconds_per_sample", measured.seconds_per_sample},
        {"from_memory", measured.from_memory}}},
      {"decoding",
       {{"samples_per_second", measured.decoded_samples_per_second},
        {"threads", measured.threads}}},
      {"together", {{"samples_per_second", measured.together_samples_per_second}}},
      {"limit", name_of(found.limit)},
      {"advice", next_step(found, setup)},
      {"message", result.message()},
      {"notes", notes_on(result)}};
  fmt::print("{}", dump_report(report));
}

}  // namespace

void add_bench(CLI::App& app) {
  const auto arguments = std::make_shared<BenchArguments>();
  inspect::BenchOptions& options = arguments->options;
  CLI::App* command =
      app.add_subcommand("bench", "Measure a dataset's storage and decoding, and say what to do");
  command->add_option("PATH", arguments->path, "A folder of images, a pack, or tars")
      ->required()
      ->type_name("");
  command->add_flag("--json", arguments->json, "Print the result for programs");
  add_number(*command, "--size", options.image_side, 4096, "The side of the crops (default: 224)");
  add_number(*command, "--threads", options.threads, kMostThreads,
             "Decoding threads (default: one for each CPU)");
  command->add_option("--seconds", arguments->seconds, "About how long to measure (default: 5)")
      ->type_name("S")
      ->check(CLI::Range(0.1, 3600.0).description(""));
  command->footer(
      "Example:\n"
      "  stoker bench /nfs/imagenet/train\n"
      "  stoker bench s3://datasets/imagenet/train\n\n"
      "Exit status: 0 measured; 2 wrong usage, or nothing can be read.");
  command->callback([arguments] {
    const BenchResult result = measure_path(*arguments);
    arguments->json ? print_bench_json(result) : print_bench_text(result);
  });
}

}  // namespace stoker::cli

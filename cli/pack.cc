#include <fmt/format.h>

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "commands.h"
#include "progress.h"
#include "source_options.h"
#include "stoker/dataset/pack/pack_folder.h"
#include "stoker/dataset/pack/pack_summary.h"
#include "stoker/dataset/pack/pack_writer.h"
#include "stoker/text/humanize.h"

namespace stoker::cli {
namespace {

struct PackArguments {
  std::vector<std::string> paths;  // the sources, then the pack
  OpenOptions source;
  PackOptions options;
};

OpenedImages open_source(const std::vector<std::string>& sources, OpenOptions options,
                         const PackShare& share) {
  uint64_t problems = 0;
  options.takes_gzip = true;
  options.fields.use = FieldChoice::Use::kWhole;
  options.on_problem = [&problems](const std::string& problem) {
    ++problems;
    fmt::print(stderr, "{}\n", problem);
  };
  OpenedImages images = open_with_progress(sources, options, /*quiet=*/share.rank > 0);
  if (problems > 0) {
    throw BadFilesError(
        fmt::format("The source has {}, so no pack was written.", counted(problems, "problem")));
  }
  return images;
}

PackReport write_with_progress(const OpenedImages& images, const std::string& path,
                               PackOptions options) {
  ProgressLine progress;
  options.on_progress = [&](const PackReport& report) {
    if (options.share.rank == 0)
      progress.show_count("Packed", report.samples, images.store->size());
  };
  options.on_bad_file = [&](const std::string& problem) {
    progress.clear();
    fmt::print(stderr, "{}\n", problem);
  };
  options.contents = {images.choice.image, images.choice.label, images.has_label_table};
  return write_pack(images.store, images.labels, images.classes, path, options);
}

void pack(const PackArguments& arguments) {
  if (arguments.paths.size() < 2) throw CLI::RequiredError("PACK");
  const std::vector<std::string> sources(arguments.paths.begin(), arguments.paths.end() - 1);
  const std::string& path = arguments.paths.back();
  PackOptions options = arguments.options;
  options.share = launcher_share();
  // Before the listing, which can take minutes.
  for (const std::string& source : sources) check_outside_source(path, source);
  check_pack_destination(path, options.share);

  try {
    OpenedImages images = open_source(sources, arguments.source, options.share);
    // The test split of a dataset from Hugging Face often has -1 for each label.
    if (images.has_label_table && !labels_fit_classes(images.labels, images.classes.size())) {
      images.classes.clear();
    }
    check_outside_source(path, images.paths[0]);  // a pattern may have named a folder
    options.source_short_side = images.shrunk_to;
    const PackReport report = write_with_progress(images, path, options);
    if (options.share.is_split()) {
      fmt::print("Rank {} of {} packed {} of the images\n", options.share.rank,
                 options.share.world_size, report.packed_here);
    }
    if (!report.found_whole || options.share.rank == 0) {
      fmt::print("{}", summary_of(report, options, images.classes.size(), path));
    }
  } catch (const BadFilesError& error) {
    fmt::print(stderr, "stoker: {}\n", error.what());
    throw CLI::RuntimeError(kFinding);
  }
}

}  // namespace

void add_pack(CLI::App& app) {
  const auto arguments = std::make_shared<PackArguments>();
  PackOptions& options = arguments->options;
  PackEncoding& encoding = options.encoding;
  CLI::App& command =
      *app.add_subcommand("pack", "Write a folder, tars or tables as shards that load much faster");
  command
      .add_option("SOURCE", arguments->paths,
                  "SOURCE... PACK. A folder of classes, a flat folder, a pack, or tars, Parquet "
                  "or Arrow (files, folders or patterns); then a new or empty folder")
      ->required()
      ->type_name("");
  CLI::Option* original = command.add_flag("--keep-original", encoding.keep_original,
                                           "Store the files unchanged, for any WebDataset reader");
  CLI::Option* short_side =
      add_number(command, "--short-side", encoding.short_side, 65'500,
                 "Shrink larger images to this shorter side, for a thin link. Lossy")
          ->excludes(original);
  add_number(command, "--quality", encoding.quality, 100,
             fmt::format("JPEG quality of shrunk images (default: {})", encoding.quality))
      ->needs(short_side);
  command.add_flag("--keep-bad", options.keep_bad,
                   "Keep the places of bad images as marked entries, and do not fail");
  add_field_options(command, arguments->source.fields);
  add_classes_option(command, arguments->source);
  add_number(command, "--shard-samples", options.shard_samples, 1'000'000'000,
             fmt::format("Samples in a shard (default: {})", options.shard_samples));
  add_number(command, "--threads", options.threads, kMostThreads,
             "Threads that encode (default: one for each CPU)");
  add_number(command, "--readers", options.readers, kMostThreads,
             fmt::format("Reads in flight (default: {})", options.readers));
  command.footer(
      "Example:\n"
      "  stoker pack imagenet/train packs/train\n"
      "  stoker pack 'tars/train-{0000..1023}.tar' packs/train --short-side 320\n"
      "and then, in Python, stoker.Shards(\"packs/train\", transform) or stoker.Records.\n\n"
      "The same command goes on after an interruption. Under mpirun or srun, the ranks\n"
      "share the work.\n\n"
      "Exit status: 0 packed; 1 some images or tars are bad, and all of them are listed;\n"
      "2 wrong usage, or a folder cannot be read or written.");
  command.callback([arguments] { pack(*arguments); });
}

}  // namespace stoker::cli

#include <fmt/core.h>

#include <cstdio>
#include <memory>
#include <string>

#include "commands.h"
#include "progress.h"
#include "stoker/base/text.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/pack_folder.h"
#include "stoker/dataset/pack_writer.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/path.h"

namespace stoker::cli {
namespace {

struct Arguments {
  std::string source;
  std::string pack;
  PackOptions options;
};

std::string counted(uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

ImageFolder list_source(const std::string& source) {
  ProgressLine progress;
  progress.show("Listing the folder");
  ImageFolder folder = list_image_folder(source);
  progress.clear();
  for (const std::string& warning : folder.warnings) fmt::print(stderr, "Warning: {}\n", warning);
  return folder;
}

PackReport write_with_progress(const ImageFolder& folder, const Arguments& arguments) {
  ProgressLine progress;
  PackOptions options = arguments.options;
  options.on_progress = [&](const PackReport& report) {
    progress.show_count(report.bad_files == 0 ? "Packed" : "Looking for more bad files: checked",
                        report.samples, folder.store->size());
  };
  options.on_bad_file = [&](const std::string& problem) {
    progress.clear();
    fmt::print(stderr, "{}\n", problem);
  };
  return write_pack(*folder.store, folder.labels, folder.classes, arguments.pack, options);
}

void print_summary(const PackReport& report, size_t classes, const std::string& pack) {
  fmt::print("Packed {} of {} into {} in {}\n", counted(report.samples, "image", "images"),
             counted(classes, "class", "classes"), counted(report.shards, "shard", "shards"),
             printable(pack));
  fmt::print("  {} as tiles, {} unchanged\n", report.as_tiles, report.samples - report.as_tiles);
  fmt::print("  {}, {:.2f} times the source's {}\n", format_bytes(report.pack_bytes),
             static_cast<double>(report.pack_bytes) / static_cast<double>(report.source_bytes),
             format_bytes(report.source_bytes));
}

void pack(const Arguments& arguments) {
  // Before the listing, which can take minutes.
  if (lies_within(system_files(), arguments.pack, arguments.source)) {
    throw UsageError(fmt::format(
        "{} lies within the source, {}, and would become a part of it. Choose a place outside.",
        printable(arguments.pack), printable(arguments.source)));
  }
  check_pack_destination(arguments.pack);

  const ImageFolder folder = list_source(arguments.source);
  try {
    print_summary(write_with_progress(folder, arguments), folder.classes.size(), arguments.pack);
  } catch (const BadFilesError& error) {
    fmt::print(stderr, "stoker: {}\n", error.what());
    throw CLI::RuntimeError(kFinding);
  }
}

}  // namespace

void add_pack(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  PackOptions& options = arguments->options;
  CLI::App* command =
      app.add_subcommand("pack", "Write a folder of images as shards that load much faster");
  command->add_option("SOURCE", arguments->source, "A folder with a subfolder for each class")
      ->required()
      ->type_name("");
  command->add_option("PACK", arguments->pack, "A new or empty folder")->required()->type_name("");
  command->add_flag("--keep-original", options.keep_original,
                    "Store the files unchanged, for any WebDataset reader");
  command
      ->add_option("--shard-samples", options.shard_samples,
                   fmt::format("Samples in a shard (default: {})", options.shard_samples))
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  command->add_option("--threads", options.threads, "Threads (default: one for each CPU)")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""));
  command->footer(
      "Example:\n"
      "  stoker pack imagenet/train packs/train\n"
      "and then, in Python, stoker.Shards(\"packs/train\", transform).\n\n"
      "Exit status: 0 packed; 1 some images are bad, and all of them are listed;\n"
      "2 wrong usage, or a folder cannot be read or written.");
  command->callback([arguments] { pack(*arguments); });
}

}  // namespace stoker::cli

#include "stoker/dataset/pack/pack_summary.h"

#include <fmt/format.h>

#include <string_view>

#include "stoker/storage/byte_count.h"
#include "stoker/text/humanize.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

std::string conversions(const PackReport& report) {
  std::string text;
  uint64_t unchanged = report.samples;
  const auto add = [&](uint64_t count, std::string_view how) {
    if (count > 0) text += fmt::format("{} {}, ", count, how);
    unchanged -= count;
  };
  add(report.as_tiles, "as tiles");
  add(report.as_pixels, "decoded without loss");
  add(report.shrunk, "shrunk");
  add(report.bad_files, "marked as bad");
  return fmt::format("  {}{} unchanged\n", text, unchanged);
}

std::string sizes(const PackReport& report) {
  if (report.source_bytes == 0) return fmt::format("  {}\n", format_bytes(report.pack_bytes));
  return fmt::format(
      "  {}, {:.2f} times the source's {}\n", format_bytes(report.pack_bytes),
      static_cast<double>(report.pack_bytes) / static_cast<double>(report.source_bytes),
      format_bytes(report.source_bytes));
}

}  // namespace

std::string summary_of(const PackReport& report, const PackOptions& options, size_t classes,
                       const std::string& path) {
  const std::string images = counted(report.samples, report.fields.empty() ? "image" : "sample") +
                             (classes > 0 ? " of " + counted(classes, "class", "classes") : "");
  const std::string shards = counted(report.shards, "shard");
  std::string text;
  if (report.found_whole) {
    text = fmt::format("{} holds the {} in {}: {} completed it\n", printable(path), images, shards,
                       options.share.is_split() ? "another rank or run" : "an earlier run");
  } else {
    text = fmt::format("Packed {} into {} in {}\n{}{}", images, shards, printable(path),
                       conversions(report), sizes(report));
  }
  if (!report.fields.empty()) text += fmt::format("  with the fields {}\n", report.fields);
  if (report.resumed > 0) {
    text += fmt::format("  {} kept from an earlier run\n", counted(report.resumed, "image"));
  }
  if (report.outdated_shards > 0) {
    text += fmt::format("  {} of an earlier run dropped: sources or options have changed\n",
                        counted(report.outdated_shards, "shard"));
  }
  if (report.shrunk_to > 0) {
    text += fmt::format(
        "The pack is lossy: larger images were shrunk to a short side of {}, so its batches differ "
        "from the originals'.\n",
        report.shrunk_to);
  }
  if (report.bad_files > 0) {
    text += "Reading a marked sample is an error, unless the loader has on_error=\"replace\".\n";
  }
  return text;
}

}  // namespace stoker

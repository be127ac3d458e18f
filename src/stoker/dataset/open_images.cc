#include "stoker/dataset/open_images.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/open_tars.h"
#include "stoker/dataset/pack/named_shards.h"
#include "stoker/dataset/pack/pack_reader.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/path.h"
#include "stoker/storage/path_pattern.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Strings = std::vector<std::string>;

OpenedImages of_pack(const std::string& path, const OpenOptions& options, FileSystem& files) {
  Pack pack = open_pack(path, files, /*needs_all_shards=*/!options.on_problem);
  if (options.classes && *options.classes != pack.classes) {
    throw UsageError(fmt::format(
        "{} is a pack, whose classes are fixed, and they differ from the given ones. Leave out "
        "the classes, or pack the source anew with them.",
        printable(path)));
  }
  return {DatasetKind::kPack,      {pack.path}, pack.store,    pack.labels,
          std::move(pack.classes), {},          pack.shrunk_to};
}

OpenedImages of_folder(const std::string& path, const OpenOptions& options, FileSystem& files) {
  ImageFolder folder = list_image_folder(
      path, {.classes = options.classes, .cache = chosen_cache(options.cache)}, files);
  return {DatasetKind::kFolder,      {path}, folder.store, folder.labels, std::move(folder.classes),
          std::move(folder.warnings)};
}

// Opens the folder as a pack or as a folder of classes. Nothing if its tars are what is meant.
std::optional<OpenedImages> open_whole(const std::string& path, const FolderSurvey& found,
                                       const OpenOptions& options, FileSystem& files) {
  if (!options.takes_folders && !found.is_pack) return std::nullopt;
  std::optional<OpenedImages> beside_tars;
  const DatasetKind kind = found.kind([&] {
    try {
      beside_tars = of_folder(path, options, files);
    } catch (const UsageError&) {
      return false;
    }
    beside_tars->warnings.push_back(fmt::format(
        "{} holds both folders of images and tars. The tars are left out; to read them instead, "
        "name them: {}.",
        printable(path), pasteable(join_path(path, "*.tar"))));
    return true;
  });
  if (kind == DatasetKind::kPack) return of_pack(path, options, files);
  if (kind == DatasetKind::kFolder && !beside_tars) return of_folder(path, options, files);
  return beside_tars;
}

void add_tars_of(const std::string& folder, const FolderSurvey& found, Strings& tars) {
  if (found.is_pack) {
    throw UsageError(fmt::format(
        "{} is a pack, which is opened alone. Join several datasets with torch's ConcatDataset.",
        printable(folder)));
  }
  if (found.tars.empty()) {
    throw UsageError(fmt::format(
        "{} is not a pack, and holds no tars. Read a folder of images with ImageFolder, or make a "
        "pack of it with `stoker pack`.",
        printable(folder)));
  }
  tars.insert(tars.end(), found.tars.begin(), found.tars.end());
}

}  // namespace

OpenedImages open_images(const Strings& paths, const OpenOptions& options, FileSystem& files) {
  Strings expanded;
  for (const std::string& path : paths) {
    for (std::string& match : paths_named_by(files, path)) expanded.push_back(std::move(match));
  }
  if (expanded.empty()) throw UsageError("The list of shards is empty. Name at least one.");

  Strings tars;
  for (std::string& path : expanded) {
    // Thousands of tars are better looked at in parallel, when they are indexed.
    const bool is_file = (expanded.size() > 1 && is_named_as_tar(path)) ||
                         files.status(path).kind != FileKind::kFolder;
    if (is_file) {
      tars.push_back(std::move(path));
      continue;
    }
    const FolderSurvey found(files, path, files.list(path));
    if (expanded.size() == 1) {
      if (auto images = open_whole(path, found, options, files)) return std::move(*images);
    }
    add_tars_of(path, found, tars);
  }
  if (const auto pack = pack_of_shards(tars, files)) return of_pack(*pack, options, files);
  return open_tars(tars, options, files);
}

}  // namespace stoker

#include "stoker/dataset/open_images.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/open_tars.h"
#include "stoker/dataset/pack/named_shards.h"
#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/dataset/pack/pack_reader.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/path.h"
#include "stoker/storage/path_pattern.h"
#include "stoker/text/sentences.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Strings = std::vector<std::string>;

// What lies directly in a folder.
struct Survey {
  Strings tars;  // sorted
  bool has_subfolders = false;
  bool is_pack = false;
};

Survey survey(FileSystem& files, const std::string& folder) {
  Survey found;
  Strings signs;
  for (const FolderEntry& entry : files.list(folder)) {
    const std::string path = join_path(folder, entry.name);
    if (entry.name.starts_with('.')) continue;
    if (entry.name == kUnfinishedName) {
      found.is_pack = true;
    } else if (entry.name == kIndexName || entry.name == kManifestName) {
      signs.push_back(path);
    } else if (entry.kind != FileKind::kFolder && is_named_as_tar(entry.name)) {
      found.tars.push_back(path);
    } else if (entry.kind != FileKind::kFile) {
      found.has_subfolders = true;
    }
  }
  std::ranges::sort(found.tars);
  const bool has_all_parts =
      signs.size() == 2 && std::ranges::binary_search(found.tars, join_path(folder, shard_name(0)));
  const auto is_ours = [&](const std::string& path) { return is_file_of_pack(files, path); };
  found.is_pack = found.is_pack || has_all_parts || std::ranges::any_of(signs, is_ours);
  return found;
}

OpenedImages of_pack(const std::string& path, const OpenOptions& options, FileSystem& files) {
  Pack pack = open_pack(path, files, /*needs_all_shards=*/!options.on_problem);
  if (options.classes && *options.classes != pack.classes) {
    throw UsageError(fmt::format(
        "{} is a pack, whose classes are fixed, and they differ from the given ones. Leave out "
        "the classes, or pack the source anew with them.",
        printable(path)));
  }
  return {OpenedImages::Kind::kPack, {pack.path}, pack.store,    pack.labels,
          std::move(pack.classes),   {},          pack.shrunk_to};
}

OpenedImages of_folder(const std::string& path, const OpenOptions& options, FileSystem& files) {
  ImageFolder folder = list_image_folder(
      path, {.classes = options.classes, .cache = chosen_cache(options.cache)}, files);
  return {
      OpenedImages::Kind::kFolder, {path}, folder.store, folder.labels, std::move(folder.classes),
      std::move(folder.warnings)};
}

// Nothing if its tars are what is meant.
std::optional<OpenedImages> open_whole(const std::string& path, const Survey& found,
                                       const OpenOptions& options, FileSystem& files) {
  if (found.is_pack) return of_pack(path, options, files);
  if (!options.takes_folders) return std::nullopt;
  if (found.tars.empty()) return of_folder(path, options, files);
  if (!found.has_subfolders) return std::nullopt;
  try {
    OpenedImages images = of_folder(path, options, files);
    images.warnings.push_back(fmt::format(
        "{} holds both folders of images and tars. The tars are left out; to read them instead, "
        "name them: {}.",
        printable(path), pasteable(join_path(path, "*.tar"))));
    return images;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

void add_tars_of(const std::string& folder, const Survey& found, Strings& tars) {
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

bool is_named_as_tar(std::string_view name) {
  constexpr std::array<std::string_view, 7> kEndings = {".tar",     ".TAR",    ".tgz",    ".tar.gz",
                                                        ".tar.bz2", ".tar.xz", ".tar.zst"};
  return std::ranges::any_of(kEndings, [name](auto ending) { return name.ends_with(ending); });
}

OpenedImages open_images(const Strings& paths, const OpenOptions& options, FileSystem& files) {
  Strings expanded;
  for (const std::string& path : paths) {
    if (!is_pattern(path) || files.status(absolute_path(path)).kind != FileKind::kMissing) {
      expanded.push_back(absolute_path(path));
      continue;
    }
    for (std::string& match : expand_pattern(files, path)) expanded.push_back(std::move(match));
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
    const Survey found = survey(files, path);
    if (expanded.size() == 1) {
      if (auto images = open_whole(path, found, options, files)) return std::move(*images);
    }
    add_tars_of(path, found, tars);
  }
  if (const auto pack = pack_of_shards(tars, files)) return of_pack(*pack, options, files);
  return open_tars(tars, options, files);
}

}  // namespace stoker

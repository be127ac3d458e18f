#include "stoker/dataset/folder_survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "stoker/dataset/pack/named_shards.h"
#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/dataset/shard/table_cells.h"
#include "stoker/storage/path.h"
#include "stoker/text/humanize.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// Hugging Face keeps the results of map() beside a dataset's own files.
bool is_table_of_dataset(std::string_view name) {
  return is_named_as_table(name) && !(name.starts_with("cache-") && name.ends_with(".arrow"));
}

void refuse_several_splits(const std::vector<std::string>& tables) {
  constexpr std::array<std::string_view, 6> kSplits = {"train", "test", "validation",
                                                       "valid", "val",  "dev"};
  std::vector<std::string> splits;
  for (const std::string_view path : tables) {
    // The last such word, since a dataset's own name may have one too.
    const std::vector<std::string_view> words =
        split_at_any(path.substr(path.rfind('/') + 1), "-_.");
    const auto found =
        std::find_first_of(words.rbegin(), words.rend(), kSplits.begin(), kSplits.end());
    if (found != words.rend()) add_once(splits, std::string(*found));
  }
  if (splits.size() < 2) return;
  const std::string_view first = tables[0];
  const std::string_view folder = first.substr(0, first.rfind('/'));
  throw UsageError(fmt::format(
      "{0} holds the splits {1}. Name one of them, as in \"{0}/*{2}*{3}\".", printable(folder),
      listed(splits), std::ranges::count(splits, "train") > 0 ? "train" : splits[0],
      printable(first.substr(first.rfind('.')))));
}

// Hugging Face names the files of one set as in "data-00000-of-00003". A second set is another
// split, or what an earlier save has left.
void refuse_several_sets(const std::vector<std::string>& tables) {
  std::vector<std::string> patterns;
  for (const std::string_view path : tables) {
    const size_t of = path.rfind("-of-");
    const size_t name = path.rfind('/');
    if (of == std::string_view::npos || of <= name) continue;
    const size_t number = path.find_last_not_of("0123456789", of - 1) + 1;
    const size_t end = path.find_first_not_of("0123456789", of + 4);
    if (number == of || end == of + 4 || patterns.size() > 8) continue;
    add_once(patterns, fmt::format("\"{}*{}*\"", printable(path.substr(0, number)),
                                   path.substr(of, end - of)));
  }
  if (patterns.size() < 2) return;
  throw UsageError(
      fmt::format("{} holds several sets of files: other splits, or what an earlier save has left. "
                  "Name the one "
                  "to read: {}.",
                  printable(tables[0].substr(0, tables[0].rfind('/'))), joined(patterns, " or ")));
}

}  // namespace

FolderSurvey::FolderSurvey(ReadOnlyFileSystem& files, const std::string& folder,
                           std::span<const FolderEntry> entries) {
  std::vector<std::string> signs;
  for (const FolderEntry& entry : entries) {
    const std::string path = join_path(folder, entry.name);
    if (entry.name.starts_with('.')) continue;
    if (entry.name == kUnfinishedName) {
      is_pack = true;
    } else if (entry.name == kIndexName || entry.name == kManifestName) {
      signs.push_back(path);
    } else if (entry.kind != FileKind::kFolder && is_named_as_tar(entry.name)) {
      tars.push_back(path);
    } else if (entry.kind != FileKind::kFolder && is_table_of_dataset(entry.name)) {
      tables.push_back(path);
    } else if (entry.kind != FileKind::kFolder && looks_like_image(entry.name)) {
      has_images = true;
    } else if (entry.kind != FileKind::kFile) {
      has_subfolders = true;
    }
  }
  std::ranges::sort(tables);
  std::ranges::sort(tars);
  const bool has_all_parts =
      signs.size() == 2 && std::ranges::binary_search(tars, join_path(folder, shard_name(0)));
  const auto is_ours = [&](const std::string& path) { return is_file_of_pack(files, path); };
  is_pack = is_pack || has_all_parts || std::ranges::any_of(signs, is_ours);
}

DatasetKind FolderSurvey::kind(const std::function<bool()>& subfolders_have_images) const {
  if (is_pack) return DatasetKind::kPack;
  if (tars.empty() && (tables.empty() || has_images)) return DatasetKind::kFolder;
  if (has_subfolders && subfolders_have_images()) return DatasetKind::kFolder;
  return tars.empty() ? DatasetKind::kTables : DatasetKind::kTars;
}

const std::vector<std::string>& FolderSurvey::shards() const {
  if (!tars.empty()) return tars;
  refuse_several_splits(tables);
  refuse_several_sets(tables);
  return tables;
}

bool is_unlisted_pack(ReadOnlyFileSystem& files, const std::string& path) {
  if (is_named_as_tar(path) || is_named_as_table(path) || !has_no_listing(files, path)) {
    return false;
  }
  const std::string manifest = join_path(path, kManifestName);
  return is_known_to_exist(files, manifest) && is_file_of_pack(files, manifest);
}

bool is_named_as_tar(std::string_view name) {
  constexpr std::array<std::string_view, 7> kEndings = {".tar",     ".TAR",    ".tgz",    ".tar.gz",
                                                        ".tar.bz2", ".tar.xz", ".tar.zst"};
  return std::ranges::any_of(kEndings, [name](auto ending) { return name.ends_with(ending); });
}

}  // namespace stoker

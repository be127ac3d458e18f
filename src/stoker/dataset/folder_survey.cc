#include "stoker/dataset/folder_survey.h"

#include <algorithm>
#include <array>

#include "stoker/dataset/pack/named_shards.h"
#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/storage/path.h"

namespace stoker {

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
    } else if (entry.kind != FileKind::kFile) {
      has_subfolders = true;
    }
  }
  std::ranges::sort(tars);
  const bool has_all_parts =
      signs.size() == 2 && std::ranges::binary_search(tars, join_path(folder, shard_name(0)));
  const auto is_ours = [&](const std::string& path) { return is_file_of_pack(files, path); };
  is_pack = is_pack || has_all_parts || std::ranges::any_of(signs, is_ours);
}

DatasetKind FolderSurvey::kind(const std::function<bool()>& subfolders_have_images) const {
  if (is_pack) return DatasetKind::kPack;
  const bool has_images = tars.empty() || (has_subfolders && subfolders_have_images());
  return has_images ? DatasetKind::kFolder : DatasetKind::kTars;
}

bool is_named_as_tar(std::string_view name) {
  constexpr std::array<std::string_view, 7> kEndings = {".tar",     ".TAR",    ".tgz",    ".tar.gz",
                                                        ".tar.bz2", ".tar.xz", ".tar.zst"};
  return std::ranges::any_of(kEndings, [name](auto ending) { return name.ends_with(ending); });
}

}  // namespace stoker

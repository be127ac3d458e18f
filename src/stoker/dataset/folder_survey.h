// The rule that decides whether a folder is a pack, a folder of images, or a folder of tars.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage/read_only_file_system.h"

namespace stoker {

enum class DatasetKind : uint8_t { kFolder, kPack, kTars };

// What lies directly in a folder.
struct FolderSurvey {
  // `entries` are the folder's, in any order. Those of images may be left out.
  FolderSurvey(ReadOnlyFileSystem& files, const std::string& folder,
               std::span<const FolderEntry> entries);

  // A pack comes first, then images in subfolders, then tars, then images in the folder itself.
  // The function, which may be slow, is called only if the folder has both subfolders and tars.
  DatasetKind kind(const std::function<bool()>& subfolders_have_images) const;

  std::vector<std::string> tars;  // their paths, sorted
  bool has_subfolders = false;
  bool is_pack = false;
};

// Also true for compressed tars. They then get an error, and their samples are not silently lost.
bool is_named_as_tar(std::string_view name);

}  // namespace stoker

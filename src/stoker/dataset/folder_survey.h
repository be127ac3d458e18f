// The rule that decides whether a folder is a pack, a folder of images, or a folder of shards.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage/read_only_file_system.h"

namespace stoker {

enum class DatasetKind : uint8_t { kFolder, kPack, kTars, kTables };

// What lies directly in a folder.
struct FolderSurvey {
  // `entries` are the folder's, in any order.
  FolderSurvey(ReadOnlyFileSystem& files, const std::string& folder,
               std::span<const FolderEntry> entries);

  // A pack comes first, then images in subfolders, then tars, then images in the folder itself,
  // then tables. The function, which may be slow, is called only if it has both subfolders and
  // shards.
  DatasetKind kind(const std::function<bool()>& subfolders_have_images) const;
  // Its tars, or else its tables. img2dataset writes a table of metadata beside each tar. Throws
  // UsageError for tables of several splits, such as train and test.
  const std::vector<std::string>& shards() const;

  // Their paths, sorted.
  std::vector<std::string> tars;
  std::vector<std::string> tables;
  bool has_images = false;
  bool has_subfolders = false;
  bool is_pack = false;
};

// Whether `path` is a pack on a server that gives no listing, where only its manifest can tell.
bool is_unlisted_pack(ReadOnlyFileSystem& files, const std::string& path);

// Also true for compressed tars. They then get an error, and their samples are not silently lost.
bool is_named_as_tar(std::string_view name);

}  // namespace stoker

#include "stoker/dataset/pack/named_shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/storage/gzip_file.h"
#include "stoker/storage/path.h"
#include "stoker/storage/tar_writer.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

std::string_view last_name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_missing_in(ReadOnlyFileSystem& files, const std::string& folder, std::string_view name) {
  return !is_known_to_exist(files, join_path(folder, name));
}

bool are_all_shards(const std::vector<std::string>& tars, const std::string& folder, size_t count) {
  if (tars.size() != count) return false;
  for (size_t number = 0; number < count; ++number) {
    if (tars[number] != join_path(folder, shard_name(number))) return false;
  }
  return true;
}

// A shard's samples are named by consecutive numbers of nine digits.
bool has_names_of_shard(const IndexedShard& tar) {
  const MemberList& list = tar.index.members;
  const NameTable& keys = list.keys;
  // Only Stoker writes tiles. With other members, a new name makes it the user's own tar.
  const auto is_tiles = [](const FieldInfo& field) { return field.spelling.ends_with("tiles"); };
  if (keys.size() == 0 || !(is_shard_name(last_name_of(tar.path).substr(0, shard_name(0).size())) ||
                            std::ranges::any_of(list.fields(), is_tiles))) {
    return false;
  }
  const std::optional<uint64_t> first = integer_in<uint64_t>(keys[0]);
  for (uint64_t i = 0; i < keys.size(); ++i) {
    if (!first || keys[i] != fmt::format("{:09}", *first + i)) return false;
  }
  return true;
}

bool starts_as_shard(const IndexedShard& tar, ReadOnlyFileSystem& files) {
  const MemberList& list = tar.index.members;
  const ListedMember& entry = list.listed.at(0);
  const std::string name = list.path(0, {static_cast<uint32_t>(entry.field)});
  if (name.size() > kLongestTarName || entry.size > kMaxFieldBytes) return false;
  std::unique_ptr<ReadableFile> file = files.open(tar.path);
  if (tar.index.is_gzip) file = unzipped(std::move(file), tar.path);
  TarHeader header = {};
  file->read(0, header);
  return header == tar_header(name, entry.size);
}

}  // namespace

std::optional<std::string> pack_of_shards(const std::vector<std::string>& tars,
                                          ReadOnlyFileSystem& files) {
  std::set<std::string> folders;
  for (const std::string& tar : tars) {
    if (!is_shard_name(last_name_of(tar))) continue;
    std::string folder = absolute_path(tar.substr(0, tar.rfind('/') + 1));
    if (!folders.insert(folder).second) continue;
    if (is_missing_in(files, folder, kManifestName)) {
      if (!is_missing_in(files, folder, kUnfinishedName)) throw unfinished_pack(folder);
      continue;
    }
    const std::string manifest = join_path(folder, kManifestName);
    if (!is_file_of_pack(files, manifest)) continue;
    const size_t count = read_manifest(files, manifest).shards.size();
    if (are_all_shards(tars, folder, count)) return folder;
    throw UsageError(fmt::format(
        "{} is a shard of a pack, which is opened whole and alone. Name the pack's folder, {}. "
        "Choose samples with torch's Subset, and join datasets with its ConcatDataset.",
        printable(tar), printable(folder)));
  }
  return std::nullopt;
}

void refuse_shards_without_manifest(const std::vector<IndexedShard>& tars,
                                    ReadOnlyFileSystem& files) {
  // One header for each folder, so that thousands of another program's tars still open quickly.
  std::set<std::string_view> folders;
  for (const IndexedShard& tar : tars) {
    const std::string_view folder = std::string_view(tar.path).substr(0, tar.path.rfind('/'));
    if (folders.contains(folder) || !has_names_of_shard(tar)) continue;
    folders.insert(folder);
    if (!starts_as_shard(tar, files)) continue;
    throw DataError(fmt::format(
        "{} looks like a shard of a pack that has lost its {}, so it may be only a part of the "
        "dataset.\nCopy the pack's whole folder, and name that. To read these as plain tars, name "
        "the image's field with image_field= (--image-field).",
        printable(tar.path), kManifestName));
  }
}

bool is_file_of_pack(ReadOnlyFileSystem& files, const std::string& path) {
  const std::unique_ptr<ReadableFile> file = files.open(path);
  Bytes start(std::min(file->size(), uint64_t{1} << 20));
  start.resize(file->read(0, start.span()));
  const std::string_view sign = path.ends_with(kIndexName) ? kIndexMagic : kPackFormat;
  return as_text(start.view()).find(sign) != std::string_view::npos;
}

}  // namespace stoker

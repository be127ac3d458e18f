// What the files of a pack have in common (docs/formats/pack.md).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "stoker/base/error.h"

namespace stoker {

constexpr std::string_view kManifestName = "manifest.json";
constexpr std::string_view kIndexName = "index.bin";
// A folder, there from the start of packing to its end.
constexpr std::string_view kUnfinishedName = "stoker-pack.unfinished";

constexpr std::string_view kPackFormat = "stoker-pack";  // the manifest's word for it
constexpr std::string_view kIndexMagic = "\x89STKIDX\n";

constexpr uint64_t kMaxShards = 1'000'000;

// "shard-000012.tar", for a number below kMaxShards.
std::string shard_name(uint64_t number);
bool is_shard_name(std::string_view name);

// The options that decide what becomes of an image.
struct PackEncoding {
  // Stores every file as it is, for other readers of WebDataset shards.
  bool keep_original = false;
  // Unless it is 0, an image whose shorter side is longer is resized to it and saved as a JPEG of
  // that quality, which is lossy. No image then becomes tiles, which take more bytes.
  int short_side = 0;
  int quality = 90;

  bool operator==(const PackEncoding&) const = default;
};

// What the manifest knows of a file.
struct FileRecord {
  uint64_t size = 0;
  uint64_t checksum = 0;  // hash64 of all its bytes
};

// `cause` is a clause: "its checksum is wrong".
DataError damaged_pack(std::string_view path, std::string_view cause);

DataError unfinished_pack(std::string_view folder);

// Throws damaged_pack() unless the sizes are equal.
void check_size(std::string_view path, uint64_t size, const FileRecord& record);

}  // namespace stoker

// What the files of a pack have in common (docs/packs.md).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "stoker/base/error.h"

namespace stoker {

constexpr std::string_view kManifestName = "manifest.json";
constexpr std::string_view kIndexName = "index.bin";
// There from the start of packing to its end, and locked while the packer lives.
constexpr std::string_view kUnfinishedName = "stoker-pack.unfinished";

constexpr uint64_t kMaxShards = 1'000'000;

// "shard-000012.tar", for a number below kMaxShards.
std::string shard_name(uint64_t number);
bool is_shard_name(std::string_view name);

// What the manifest knows of a file.
struct FileRecord {
  uint64_t size = 0;
  uint64_t checksum = 0;  // hash64 of all its bytes
};

// `cause` is a clause: "its checksum is wrong".
DataError damaged_pack(std::string_view path, std::string_view cause);

// Throws damaged_pack() unless the sizes are equal.
void check_size(std::string_view path, uint64_t size, const FileRecord& record);

}  // namespace stoker

// A pack's manifest.json (docs/formats/pack.md).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/dataset/record/field_info.h"
#include "stoker/storage/file_system.h"

namespace stoker {

constexpr uint64_t kMaxManifestBytes = uint64_t{1} << 28;

struct PackManifest {
  uint64_t samples = 0;
  uint64_t shard_samples = 0;  // sample i is in shard i / shard_samples
  uint64_t identity = 0;
  std::vector<std::string> classes;
  PackEncoding encoding;
  int shrunk_to = 0;  // the short side of images that were shrunk, here or in a source; else 0
  uint64_t bad_samples = 0;
  FileRecord index;
  std::vector<FileRecord> shards;

  // The rest is only in a pack with fields, which has version 2.
  Fields fields = {};
  uint64_t members = 0;  // the index's entries
  // As PackContents has them.
  std::string image_field = {};
  std::string label_field = {};
  bool has_label_table = true;
};

std::string encode_manifest(const PackManifest& manifest);

// The result has samples, and exactly the shards that they need. Throws a DataError that names
// `path`.
PackManifest parse_manifest(std::string_view text, const std::string& path);
// Also throws IoError.
PackManifest read_manifest(ReadOnlyFileSystem& files, const std::string& path);

}  // namespace stoker

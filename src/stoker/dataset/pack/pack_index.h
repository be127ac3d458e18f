// A pack's index.bin (docs/formats/pack.md).
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/name_table.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// kNothing is the only entry of a sample without members. Other values are reserved.
enum class EntryKind : uint8_t { kFile = 1, kTiles = 2, kPixels = 3, kNothing = 4 };

// The source's file was bad, and the member holds the rest of a sentence that says how.
constexpr uint16_t kBadSample = 1;
// In a pack with fields: the entry belongs to the sample of the one before it.
constexpr uint16_t kSameSample = 2;
// There, the flags' other bits are the number of the member's field.
constexpr int kFieldShift = 2;

// Where a member lies in its shard. Stored as it is in memory.
struct PackEntry {
  bool begins_sample() const { return (flags & kSameSample) == 0; }
  uint32_t field() const { return flags >> kFieldShift; }

  uint64_t offset = 0;
  uint64_t checksum = 0;
  uint32_t size = 0;
  EntryKind kind = EntryKind::kFile;
  uint8_t orientation = 1;
  uint16_t flags = 0;
};
static_assert(sizeof(PackEntry) == 24);

// The labels and the paths have a row for every sample. In a pack with fields, the paths are keys.
struct PackIndex {
  std::vector<PackEntry> entries;
  Labels labels;
  NameTable paths;
};

// Creates the file and waits until it is on the disk.
FileRecord write_index(FileSystem& files, const std::string& path, const PackIndex& index);

// The result agrees with the manifest, and each entry lies inside its shard. Allocates no more than
// the file's size calls for. Throws a DataError that names `path`, or IoError.
PackIndex read_index(ReadOnlyFileSystem& files, const std::string& path,
                     const PackManifest& manifest);

}  // namespace stoker

// The samples of one WebDataset tar, and the file that keeps them (docs/formats/cache.md).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/name_table.h"

namespace stoker {

// Where an image lies in its tar. Stored as it is in memory.
struct TarEntry {
  uint64_t offset = 0;
  uint64_t size = 0;
};

struct TarIndex {
  std::vector<TarEntry> entries;
  NameTable names;               // of the images' members
  std::optional<Labels> labels;  // none if the tar has none
  NameTable left_out;            // members that belong to no sample
  bool is_gzip = false;          // offsets then count unzipped bytes
};

// Equal for tars that have the same names and labels in the same places.
uint64_t checksum_of(const TarIndex& index);

// `stamp` stands for the tar's version and for how it was read.
Bytes encode_tar_index(const TarIndex& index, uint64_t stamp);

// Nothing if the bytes are damaged, of another format or have another stamp.
std::optional<TarIndex> parse_tar_index(ByteView bytes, uint64_t stamp);

}  // namespace stoker

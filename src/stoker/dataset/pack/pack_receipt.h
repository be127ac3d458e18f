// What a finished shard of an unfinished pack leaves for the index and for a later run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_layout.h"

namespace stoker {

// Counts of samples by what became of them, and of bytes.
struct PackCounters {
  uint64_t samples = 0;  // of all kinds
  uint64_t as_tiles = 0;
  uint64_t as_pixels = 0;  // arrays, and files that only Pillow decodes
  uint64_t shrunk = 0;
  uint64_t bad_files = 0;
  uint64_t unreadable = 0;  // those of the bad files that gave an I/O error
  uint64_t source_bytes = 0;
  uint64_t pack_bytes = 0;

  void add(const PackCounters& other);
};

struct PackReceipt {
  // The signature of the run that wrote the shard, or that last found its sources unchanged.
  uint64_t signature = 0;
  uint64_t stamps = 0;  // a hash of the source files' stamps
  FileRecord shard;
  PackCounters counters;
  std::vector<PackEntry> entries;
  std::vector<std::string> problems;
};

Bytes encode_receipt(const PackReceipt& receipt);

// Nothing if the bytes are damaged or of another format.
std::optional<PackReceipt> parse_receipt(ByteView bytes);

}  // namespace stoker

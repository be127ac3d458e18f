#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "stoker/storage/file_system.h"

namespace stoker {

// A shard that is not as the manifest says.
struct BadShard {
  std::string path;
  std::string problem;  // printable: a line that names it, and mostly a second with the next step
  // Whether the shard is missing, unreadable or of the wrong size, so that all its samples fail.
  bool is_lost = false;
  uint64_t first_sample = 0;
  uint64_t samples = 0;
};

// Reads every shard of the pack whole, several at a time, and compares sizes and checksums.
// `on_progress` runs on the calling thread, and may throw to cancel. Throws as open_pack() does for
// the manifest.
std::vector<BadShard> check_pack_shards(
    const std::string& path,
    const std::function<void(uint64_t done, uint64_t shards)>& on_progress = {},
    ReadOnlyFileSystem& files = system_files());

}  // namespace stoker

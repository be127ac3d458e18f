// The samples of one tar or table, and the file that keeps them (docs/formats/cache.md).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/record/choose_samples.h"
#include "stoker/dataset/shard/member_list.h"

namespace stoker {

struct ShardIndex {
  MemberList members;
  ChosenSamples samples = {};
  bool is_gzip = false;  // offsets then count unzipped bytes
};

struct ShardScan {
  // With problems, it has the samples that were found, and perhaps fewer labels.
  ShardIndex index;
  std::vector<std::string> problems;  // printable: a sentence that names the shard, and a next step
};

// `stamp` stands for the shard's version and for how it was read.
Bytes encode_shard_index(const ShardIndex& index, uint64_t stamp);

// Nothing if the bytes are damaged, of another format or have another stamp.
std::optional<ShardIndex> parse_shard_index(ByteView bytes, uint64_t stamp);

// Of the bytes that encode_shard_index() gave. With one stamp, it is equal for shards that have the
// same names and labels in the same places.
uint64_t checksum_in(ByteView encoded_index);

}  // namespace stoker

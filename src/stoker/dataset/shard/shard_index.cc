#include "stoker/dataset/shard/shard_index.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "stoker/base/error.h"

namespace stoker {
namespace {

// The digit is the version. It also changes with the rules that make samples of members.
constexpr std::string_view kShardIndexTag = "\x89STKTAR2";

NameTable names_in(RecordReader& record) { return NameTable(std::string(as_text(record.block()))); }

}  // namespace

Bytes encode_shard_index(const ShardIndex& index, uint64_t stamp) {
  RecordWriter record(kShardIndexTag);
  record.add_number(stamp);
  record.add_number(index.is_gzip ? 1 : 0);
  index.members.write(record);
  record.add_block(raw_rows(index.samples.skipped));
  record.add_block(as_bytes(index.samples.left_out.blob()));
  const FoundLabels& labels = index.samples.labels;
  record.add_number(static_cast<uint64_t>(labels.kind));
  record.add_number(labels.texts);
  record.add_block(as_bytes(labels.doubts.blob()));
  record.add_block(as_bytes(labels.numbers ? name_of(labels.numbers->dtype()) : ""));
  if (labels.numbers) {
    record.add_block(raw_rows(labels.numbers->shape()));
    record.add_block(labels.numbers->rows());
  }
  return record.finish();
}

std::optional<ShardIndex> parse_shard_index(ByteView bytes, uint64_t stamp) {
  try {
    RecordReader record(bytes, kShardIndexTag);
    RecordReader::require(record.number() == stamp);
    const bool is_gzip = record.number() != 0;
    ShardIndex index = {MemberList::read(record), {}, is_gzip};
    const std::vector<uint64_t>& skipped = index.samples.skipped = record.table<uint64_t>();
    RecordReader::require(std::ranges::adjacent_find(skipped, std::greater_equal()) ==
                              skipped.end() &&
                          (skipped.empty() || skipped.back() < index.members.size()));
    index.samples.left_out = names_in(record);
    FoundLabels& labels = index.samples.labels;
    const uint64_t kind = record.number();
    RecordReader::require(kind <= static_cast<uint64_t>(FoundLabels::Kind::kOther));
    labels.kind = static_cast<FoundLabels::Kind>(kind);
    labels.texts = record.number();
    labels.doubts = names_in(record);
    if (const std::optional<DType> dtype = dtype_named(as_text(record.block()))) {
      std::vector<int64_t> shape = record.table<int64_t>();
      labels.numbers.emplace(*dtype, std::move(shape), Bytes(record.block()));
    }
    return index;
  } catch (const Error&) {
    return std::nullopt;
  }
}

uint64_t checksum_in(ByteView encoded_index) {
  return load<uint64_t>(encoded_index.last(sizeof(uint64_t)).data());
}

}  // namespace stoker

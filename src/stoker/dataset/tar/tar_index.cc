#include "stoker/dataset/tar/tar_index.h"

#include <string_view>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"
#include "stoker/dataset/store/record.h"

namespace stoker {
namespace {

// The digit is the version. It also changes with the rules that make samples of members.
constexpr std::string_view kTarIndexTag = "\x89STKTAR1";

}  // namespace

uint64_t checksum_of(const TarIndex& index) { return hash64(encode_tar_index(index, 0).view()); }

Bytes encode_tar_index(const TarIndex& index, uint64_t stamp) {
  RecordWriter record(kTarIndexTag);
  record.add_number(stamp);
  record.add_number(index.is_gzip ? 1 : 0);
  record.add_block(raw_rows(index.entries));
  record.add_block(as_bytes(index.names.blob()));
  record.add_block(as_bytes(index.left_out.blob()));
  record.add_block(as_bytes(index.labels ? name_of(index.labels->dtype()) : ""));
  if (index.labels) {
    record.add_block(raw_rows(index.labels->shape()));
    record.add_block(index.labels->rows());
  }
  return record.finish();
}

std::optional<TarIndex> parse_tar_index(ByteView bytes, uint64_t stamp) {
  try {
    RecordReader record(bytes, kTarIndexTag);
    RecordReader::require(record.number() == stamp);
    TarIndex index;
    index.is_gzip = record.number() != 0;
    index.entries = record.table<TarEntry>();
    index.names = NameTable(std::string(as_text(record.block())));
    index.left_out = NameTable(std::string(as_text(record.block())));
    if (const std::optional<DType> dtype = dtype_named(as_text(record.block()))) {
      std::vector<int64_t> shape = record.table<int64_t>();
      index.labels.emplace(*dtype, std::move(shape), Bytes(record.block()));
      RecordReader::require(index.labels->size() == index.entries.size());
    }
    RecordReader::require(index.names.size() == index.entries.size());
    return index;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace stoker

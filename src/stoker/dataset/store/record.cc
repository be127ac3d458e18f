#include "stoker/dataset/store/record.h"

#include <utility>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"

namespace stoker {

void RecordWriter::add_number(uint64_t number) { bytes_.append(raw_bytes(number)); }

void RecordWriter::add_block(ByteView block) {
  add_number(block.size());
  bytes_.append(block);
}

Bytes RecordWriter::finish() {
  add_number(hash64(bytes_.view()));
  return std::move(bytes_);
}

RecordReader::RecordReader(ByteView bytes, std::string_view tag) {
  require(bytes.size() >= sizeof(uint64_t));
  rest_ = bytes.first(bytes.size() - sizeof(uint64_t));
  require(hash64(rest_) == load<uint64_t>(bytes.data() + rest_.size()));
  require(as_text(take(tag.size())) == tag);
}

uint64_t RecordReader::number() { return load<uint64_t>(take(sizeof(uint64_t)).data()); }

ByteView RecordReader::block() { return take(number()); }

void RecordReader::require(bool condition) {
  if (!condition) throw DataError("A record is damaged or outdated.");
}

ByteView RecordReader::take(uint64_t size) {
  require(size <= rest_.size());
  return std::exchange(rest_, rest_.subspan(size)).first(size);
}

}  // namespace stoker

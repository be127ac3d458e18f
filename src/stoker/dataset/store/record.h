// The format of small files that only save work, so that a damaged or outdated one can be ignored.
// A record is a tag of 8 bytes, numbers of 8 bytes, blocks that follow their sizes, and a checksum.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "stoker/base/bytes.h"

namespace stoker {

class RecordWriter {
 public:
  explicit RecordWriter(std::string_view tag) : bytes_(as_bytes(tag)) {}

  void add_number(uint64_t number);
  void add_block(ByteView block);
  Bytes finish();

 private:
  Bytes bytes_;
};

// All methods throw DataError for bytes that no RecordWriter gave.
class RecordReader {
 public:
  // `bytes` must outlive the reader and the blocks.
  RecordReader(ByteView bytes, std::string_view tag);

  uint64_t number();
  ByteView block();
  template <class T>
  std::vector<T> table() {
    const ByteView bytes = block();
    require(bytes.size() % sizeof(T) == 0);
    std::vector<T> rows(bytes.size() / sizeof(T));
    std::ranges::copy(bytes, reinterpret_cast<uint8_t*>(rows.data()));
    return rows;
  }

  static void require(bool condition);

 private:
  ByteView take(uint64_t size);

  ByteView rest_;
};

}  // namespace stoker

#pragma once

#include <optional>
#include <string>

#include "stoker/ledger/format.h"

namespace stoker::ledger {

// Reads one ledger from its start, in constant memory, also while it is being written. It holds no
// descriptor between calls, so there may be one for each of thousands of ranks. For one thread.
class Reader {
 public:
  explicit Reader(std::string path) : path_(std::move(path)) {}

  // False if there is no further whole step so far; `step` is then unchanged. A torn tail is no
  // error. Throws DataError for any other damage, UsageError for another version, and IoError.
  bool next(Step& step);

  // These three tell what has been read so far. The facts are sealed, whatever the file holds.
  const std::optional<Header>& header() const { return header_; }
  const Facts& facts() const { return facts_; }
  const std::optional<End>& end() const { return end_; }
  uint64_t steps() const { return steps_; }

 private:
  bool read_header();
  bool read_step(Step& step);
  // True if `size` bytes are there to be consumed.
  bool fill(size_t size);
  ByteView unread() const { return buffer_.view().subspan(consumed_); }
  void consume(size_t size);
  bool rest_is_zeros();

  std::string path_;
  Bytes buffer_;
  size_t consumed_ = 0;    // of buffer_
  uint64_t position_ = 0;  // of the first unread byte in the file
  uint64_t checksum_ = 0;
  uint64_t steps_ = 0;
  std::optional<Header> header_;
  Facts facts_;
  NameSlots slots_;
  std::optional<End> end_;
};

}  // namespace stoker::ledger

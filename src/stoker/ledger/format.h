// The bytes of a ledger, as docs/formats/ledger.md specifies them. Decoding takes any bytes, and
// throws DataError with a phrase that the reader completes.
#pragma once

#include <array>
#include <memory>

#include "stoker/base/bytes.h"
#include "stoker/ledger/record.h"

namespace stoker::ledger {

constexpr std::string_view kMagic = "STOKERLG";
constexpr size_t kHeaderSize = 28;
constexpr size_t kFrameHeadSize = 9;
constexpr size_t kChecksumSize = 8;
constexpr size_t kMostPayload = size_t{1} << 28;

enum class RecordType : uint8_t { kFacts = 1, kNames = 2, kStep = 3, kEnd = 4 };

// The lists of names that steps refer to. Slots are reused, so memory does not grow with the run.
using NameSlots = std::array<std::shared_ptr<const Names>, 64>;

// Each record's checksum covers the one before, so that none can be lost or moved unnoticed.
uint64_t chain_checksum(uint64_t previous, ByteView bytes);

// Appends a header and records to a buffer.
class Encoder {
 public:
  void header(const Header& header);
  void facts(const Facts& facts);
  void names(size_t slot, const Names& names);
  // `slots` holds the names of all its sections.
  void step(const Step& step, const NameSlots& slots);
  void end(const End& end);
  // Any payload, with a frame and a checksum that are right.
  void record(RecordType type, ByteView payload);

  ByteView bytes() const { return out_.view(); }
  // Forgets the bytes; the chain of checksums goes on.
  void clear() { out_.resize(0); }

 private:
  Bytes out_;
  uint64_t checksum_ = 0;
};

struct FrameHead {
  RecordType type;
  size_t payload_size;
};

// These take kHeaderSize and kFrameHeadSize bytes.
Header decode_header(ByteView bytes);
std::optional<FrameHead> decode_frame_head(ByteView bytes);

// These take a payload, and update their last argument.
void decode_facts(ByteView payload, Facts& facts);
void decode_names(ByteView payload, NameSlots& slots);
void decode_step(ByteView payload, uint32_t version, const NameSlots& slots, Step& step);
End decode_end(ByteView payload, uint32_t version);

}  // namespace stoker::ledger

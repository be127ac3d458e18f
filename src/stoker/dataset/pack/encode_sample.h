#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "stoker/dataset/pack/pack_member.h"
#include "stoker/dataset/pack/pack_source.h"

namespace stoker {

struct EncodedSample {
  // The member that tells what became of the sample: one that is marked, if there is any.
  const PackMember& most_changed() const;
  size_t memory() const;

  std::vector<PackMember> members;  // none only if just the stamp was asked for
  uint64_t stamp = 0;               // changes with the source's bytes
  uint64_t source_size = 0;
  bool is_unreadable = false;  // a member is marked, but the content may be fine
};

// One sample on its way into a pack. One thread at a time may call it.
class SampleEncoding {
 public:
  // `source` must outlive it.
  SampleEncoding(const PackSource& source, uint64_t index);

  // Waits for storage. Returns whether encode() is still to be called. With `stamps_only`, the
  // sample is read only if it has no version. Throws only for a lack of memory or descriptors.
  bool read(bool stamps_only);
  // Computes. Throws DecoderError, and for a lack of memory.
  void encode(const PackEncoding& encoding);

  // Of what read() has got.
  size_t memory() const { return bytes_.capacity(); }
  EncodedSample& sample() { return sample_; }

 private:
  PackMember encode_member(size_t number, const PackEncoding& encoding) const;
  void add(PackMember member, uint16_t field);

  const PackSource* source_;
  uint64_t index_;
  PackSource::Sample origin_;
  Bytes bytes_;
  std::vector<MemberReader::Piece> pieces_;
  EncodedSample sample_;
};

}  // namespace stoker

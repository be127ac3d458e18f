// What becomes of one image in a pack.
#pragma once

#include <cstdint>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/dataset/store/sample_store.h"

namespace stoker {

enum class Conversion : uint8_t { kUnchanged, kTiles, kPixels, kShrunk, kMarked };

struct PackMember {
  Bytes content;
  PackEntry entry;  // all but the offset
  Conversion conversion = Conversion::kUnchanged;
  std::string problem;  // if it is marked: a printable sentence that names the file
};

// Decodes all of the `bytes` that the store's read() gave. Bad content gives a marked member.
// Throws DecoderError.
PackMember make_member(const SampleStore& store, uint64_t index, Bytes bytes,
                       const PackEncoding& encoding);

// For a file that the store could not read, or refused.
PackMember marked_member(std::string problem);

// For the member's name, without the dot.
std::string_view extension_of(const PackMember& member);

}  // namespace stoker

// What becomes of one member in a pack.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/dataset/store/content.h"

namespace stoker {

enum class Conversion : uint8_t { kUnchanged, kTiles, kPixels, kShrunk, kMarked };

struct PackMember {
  Bytes content;
  PackEntry entry;  // all but the offset and the field
  Conversion conversion = Conversion::kUnchanged;
  std::string problem;  // if it is marked: a printable sentence that names the file
};

// Decodes all of the image. Bad content gives a marked member. With `keeps_mode`, a format that
// only Pillow decodes stays as it is, since a PNG would have lost its palette or its depth. `name`
// is printable. Throws DecoderError.
PackMember image_member(const Content& content, const std::string& name,
                        const PackEncoding& encoding, bool keeps_mode);

// For content that is stored as it is.
PackMember plain_member(ByteView content);

// Of a field that is no image: the content as it is, or marked if it cannot be decoded as `type`.
PackMember field_member(ByteView content, FieldType type, const std::function<std::string()>& name);

// For a file that the store could not read, or refused.
PackMember marked_member(std::string problem);

// The end of the member's name in its shard, after the key's dot. `field` is null in a pack without
// fields.
std::string ending_of(const PackMember& member, const FieldInfo* field);

}  // namespace stoker

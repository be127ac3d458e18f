#pragma once

#include <cstdint>
#include <string_view>

#include "stoker/base/bytes.h"

namespace stoker {

enum class Format : uint8_t {
  kUnknown,
  kTiles,
  kJpeg,
  kPng,
  kWebp,
  kBmp,
  kGif,
  kTiff,
  kPnm,
  kAvif
};

// Judges by the first bytes; a file's name often lies.
Format format_of(ByteView file);

// The usual extension, without the dot: "jpg". Empty for kUnknown.
std::string_view extension_of(Format format);

// As people write it: "JPEG". "unknown" for kUnknown.
std::string_view name_of(Format format);

}  // namespace stoker

// From a file's bytes to the pixels of Pillow's Image.open(file).convert("RGB").
#pragma once

#include <memory>

#include "stoker/base/bytes.h"
#include "stoker/image/source.h"

namespace stoker {

// The file may be sound, but its decoder is missing or cannot run. what() does not name the file.
class DecoderError : public UsageError {
 public:
  using UsageError::UsageError;
};

// Opens tiles, JPEG, PNG, WebP or a format of pillow.h, by content. `file` must outlive the source.
// Throws ImageError and DecoderError.
std::unique_ptr<Source> open_image(ByteView file);

}  // namespace stoker

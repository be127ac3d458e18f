// From a file's bytes to the pixels of Pillow's Image.open(file).convert("RGB").
#pragma once

#include <memory>

#include "stoker/base/bytes.h"
#include "stoker/image/source.h"

namespace stoker {

// Opens JPEG, PNG, WebP or tiles, by content. `file` must outlive the source. Throws ImageError.
std::unique_ptr<Source> open_image(ByteView file);

// Decodes every pixel and keeps none. Throws ImageError.
void check_image(ByteView file);

}  // namespace stoker

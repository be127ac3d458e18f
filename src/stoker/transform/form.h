#pragma once

#include <cstdint>

namespace stoker {

// What a sample is between two steps. It decides which arithmetic torchvision uses.
struct Form {
  enum class Stage : uint8_t { kImage, kBytes, kFloats };

  Stage stage = Stage::kImage;
  // Floats only: some may have been overwritten, by erasing or constant padding.
  bool patched = false;
};

}  // namespace stoker

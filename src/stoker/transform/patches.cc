#include "stoker/transform/patches.h"

#include <algorithm>

#include "stoker/base/bytes.h"

namespace stoker {

void Patches::add(Box box, int channels, std::vector<float> values) {
  if (box.width <= 0 || box.height <= 0) return;
  Patch& patch = patches_.emplace_back(Patch{box, std::move(values)});
  patch.plane = std::ssize(patch.values) / channels;
  if (patch.plane > 1) {
    patch.step_x = 1;
    patch.step_y = box.width;
  }
}

void Patches::crop(Box box) {
  for (Patch& patch : patches_) {
    const int left = std::max(patch.box.left, box.left);
    const int top = std::max(patch.box.top, box.top);
    patch.first += (left - patch.box.left) * patch.step_x + (top - patch.box.top) * patch.step_y;
    patch.box = {left - box.left, top - box.top, std::min(patch.box.right(), box.right()) - left,
                 std::min(patch.box.bottom(), box.bottom()) - top};
  }
  std::erase_if(patches_,
                [](const Patch& patch) { return patch.box.width <= 0 || patch.box.height <= 0; });
}

void Patches::flip_horizontally(int width) {
  for (Patch& patch : patches_) {
    patch.box.left = width - patch.box.right();
    patch.first += (patch.box.width - 1) * patch.step_x;
    patch.step_x = -patch.step_x;
  }
}

void Patches::flip_vertically(int height) {
  for (Patch& patch : patches_) {
    patch.box.top = height - patch.box.bottom();
    patch.first += (patch.box.height - 1) * patch.step_y;
    patch.step_y = -patch.step_y;
  }
}

void Patches::normalize(const ValueMap::Normalization& normalization) {
  for (Patch& patch : patches_) {
    for (ptrdiff_t c = 0; c * patch.plane < std::ssize(patch.values); ++c) {
      for (float& value : std::span(patch.values).subspan(c * patch.plane, patch.plane)) {
        value = (value - normalization.mean[c]) / normalization.deviation[c];
      }
    }
  }
}

void Patches::write(void* out, Shape shape, const TensorFormat& format) const {
  for (const Patch& patch : patches_) {
    if (format.dtype == DType::kFloat32) {
      write<uint32_t>(patch, static_cast<uint8_t*>(out), shape, format);
    } else {
      write<uint16_t>(patch, static_cast<uint8_t*>(out), shape, format);
    }
  }
}

template <class Bits>
void Patches::write(const Patch& patch, uint8_t* out, Shape shape, const TensorFormat& format) {
  const auto bits = [dtype = format.dtype](float value) -> Bits {
    return sizeof(Bits) == sizeof value ? std::bit_cast<uint32_t>(value) : bits_of(value, dtype);
  };
  const Box box = patch.box;
  const ptrdiff_t step = patch.step_x;
  const size_t pixel_bytes = sizeof(Bits) * (format.channels_last ? shape.channels : 1);
  const size_t channel_bytes =
      sizeof(Bits) * (format.channels_last ? 1 : shape.elements() / shape.channels);
  for (int c = 0; c < shape.channels; ++c) {
    for (ptrdiff_t y = 0; y < box.height; ++y) {
      const float* from = &patch.values[c * patch.plane + patch.first + y * patch.step_y];
      uint8_t* to =
          out + c * channel_bytes + ((box.top + y) * shape.width + box.left) * pixel_bytes;
      if (step == 0) {
        const Bits value = bits(*from);
        for (int x = 0; x < box.width; ++x) store(to + x * pixel_bytes, value);
      } else {
        for (int x = 0; x < box.width; ++x) store(to + x * pixel_bytes, bits(from[x * step]));
      }
    }
  }
}

}  // namespace stoker

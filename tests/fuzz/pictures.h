// What the harnesses of images share.
#pragma once

#include <optional>

#include "input.h"
#include "stoker/image/source.h"
#include "support/test_images.h"
#include "target.h"

namespace stoker::fuzz {

// Larger images are only opened. They run the same code, more slowly.
constexpr int64_t kMostDecodedPixels = 1 << 16;

// A box to read, and how. It is chosen before the image's size is known.
class Reading {
 public:
  // An input that chooses a box in the middle.
  static std::string seed() { return choices({80, 80, 100, 100, 0}); }

  explicit Reading(Input& in);

  Box box_in(Size size) const;
  // As RGB. Nothing after an ImageError.
  std::optional<test::Pixels> read(Source& source, Box box) const;

 private:
  Box shares_;  // in 256ths
  // Decoders keep their buffers for the thread, and a buffer that has grown hides an overrun.
  bool on_new_thread_;
};

test::Pixels part_of(const test::Pixels& pixels, Box box);

// Small ones, of each sampling and kind of scan.
Seeds sample_jpegs();

}  // namespace stoker::fuzz

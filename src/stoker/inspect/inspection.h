// Decodes every pixel of every image of a store, and keeps only what it learns.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "stoker/dataset/store/sample_store.h"
#include "stoker/image/format.h"

namespace stoker::inspect {

struct ImageFinding {
  enum class Outcome : uint8_t {
    kSound,
    kBad,         // what on_error="replace" would replace
    kUnreadable,  // an I/O error
    kUnchecked,   // its decoder cannot run
  };

  Outcome outcome = Outcome::kSound;
  // Printable. For kUnchecked, the decoder's error, which does not name the image.
  std::string problem;
  uint64_t bytes = 0;
  // The format and the orientation are set only for kSound.
  Format format = Format::kUnknown;
  int orientation = 1;
};

// Reads as far ahead as the loader does. `threads` decode; 0 means one for each CPU. Both functions
// run on the calling thread, and may throw to cancel: `on_finding` for each image in order, and
// `on_wait` ten times a second while none comes. Throws errors that are about no one image, such as
// a lack of memory.
void inspect_images(std::shared_ptr<const SampleStore> store, int threads,
                    const std::function<void(uint64_t index, const ImageFinding&)>& on_finding,
                    const std::function<void()>& on_wait);

}  // namespace stoker::inspect

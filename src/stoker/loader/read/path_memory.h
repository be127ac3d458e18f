#pragma once

#include <cstdint>
#include <string_view>

#include "stoker/os/shared_pages.h"

namespace stoker {

// The paths that each sample of a dataset has opened, so that a later epoch can read them ahead.
// It is shared with forked children, and takes memory only as it is used. What it recalls is a
// guess: it forgets when it is full, and samples of a huge dataset share their places. Any thread
// may call it.
class PathMemory {
 public:
  // Throws IoError.
  explicit PathMemory(uint64_t samples);

  // `paths` is any text of up to 64 kB.
  void remember(uint64_t index, std::string_view paths);
  // Empty if nothing is known. Valid as long as the memory is.
  std::string_view recall(uint64_t index) const;

 private:
  const uint64_t places_;
  // The size of the text so far, an offset and a length for each place, and the text.
  const SharedPages memory_;
};

}  // namespace stoker

// What stands in for a bad image, for a loader that is asked to go on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace stoker {

// A file with bad content. Both strings are printable.
struct BadFile {
  std::string name;
  std::string problem;  // a sentence that names it
};

struct Replacement {
  size_t row = 0;
  uint64_t index = 0;  // of the substitute
  // The row's own image, and then the substitutes that were tried and are bad too.
  std::vector<BadFile> bad_files;
};

}  // namespace stoker

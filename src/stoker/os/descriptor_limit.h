// How many files the process may have open. A terminal on macOS starts with 256.
#pragma once

#include <cstddef>

namespace stoker {

size_t descriptor_limit();

// Raises descriptor_limit() as far as the system allows. Children started later inherit the new
// limit.
void allow_many_descriptors();

// Calls allow_many_descriptors(), and restores the earlier limit when it is destroyed.
class MoreDescriptors {
 public:
  MoreDescriptors() { allow_many_descriptors(); }
  MoreDescriptors(const MoreDescriptors&) = delete;
  ~MoreDescriptors();

 private:
  size_t earlier_ = descriptor_limit();
};

}  // namespace stoker

// How many files the process may have open. A terminal on macOS starts with 256.
#pragma once

#include <cstddef>

namespace stoker {

size_t descriptor_limit();

// Raises it as far as it may. Children started later inherit it.
void allow_many_descriptors();

// The same, until it is destroyed.
class MoreDescriptors {
 public:
  MoreDescriptors() { allow_many_descriptors(); }
  MoreDescriptors(const MoreDescriptors&) = delete;
  ~MoreDescriptors();

 private:
  size_t earlier_ = descriptor_limit();
};

}  // namespace stoker

// The process lacks something, and the file may be fine: nobody should be told to remove it.
#pragma once

#include <new>
#include <stdexcept>
#include <string>

#include "stoker/base/error.h"

namespace stoker {

// Of descriptors or of memory.
bool is_out_of_resources(const IoError& error);

// Says what the memory was for, and how to need less.
class MemoryShortage : public std::bad_alloc {
 public:
  // `name` is printable.
  static MemoryShortage for_image(const std::string& name);

  explicit MemoryShortage(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // which copies without throwing
};

}  // namespace stoker

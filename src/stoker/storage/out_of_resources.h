// Errors that mean the process ran out of a resource. The file may be fine, so no message should
// call it bad.
#pragma once

#include <new>
#include <stdexcept>
#include <string>

#include "stoker/base/error.h"

namespace stoker {

// Whether the error means that the process ran out of descriptors or of memory.
bool is_out_of_resources(const IoError& error);

// A std::bad_alloc whose message says what the memory was for, and how to need less.
class OutOfMemory : public std::bad_alloc {
 public:
  // `name` is printable.
  static OutOfMemory for_image(const std::string& name);

  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // which copies without throwing
};

}  // namespace stoker

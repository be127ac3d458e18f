#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "stoker/base/descriptor.h"

namespace stoker {

// Zeroed memory with no name, which other processes can map once they have the descriptor. It does
// not count against /dev/shm, and goes when the last descriptor and mapping do. Throws IoError.
Descriptor make_shared_memory(size_t size);

// A writable mapping of all the memory that make_shared_memory() made. It holds no descriptor. Any
// thread may destroy it.
class SharedPages {
 public:
  enum class Faults : uint8_t { kOnTouch, kUpFront };

  // Throws IoError.
  explicit SharedPages(const Descriptor& memory, Faults faults = Faults::kOnTouch);
  SharedPages(const SharedPages&) = delete;
  ~SharedPages();

  std::span<uint8_t> bytes() const { return bytes_; }

 private:
  std::span<uint8_t> bytes_;
};

}  // namespace stoker

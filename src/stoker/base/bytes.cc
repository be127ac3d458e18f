#include "stoker/base/bytes.h"

#include <algorithm>
#include <new>

#include "stoker/base/memory_limit.h"

namespace stoker {

void Bytes::Free::operator()(uint8_t* memory) const {
  ::operator delete(memory, std::align_val_t{kAlignment});
}

void Bytes::resize(size_t size) {
  if (size > capacity_) {
    const size_t capacity = std::max(size, capacity_ + capacity_ / 2);
    check_memory_left(capacity);
    std::unique_ptr<uint8_t, Free> grown(
        static_cast<uint8_t*>(::operator new(capacity, std::align_val_t{kAlignment})));
    if (size_ > 0) std::memcpy(grown.get(), data_.get(), size_);
    data_ = std::move(grown);
    capacity_ = capacity;
  }
  size_ = size;
}

void Bytes::append(ByteView more) {
  if (more.empty()) return;
  const size_t end = size_;
  resize(end + more.size());
  std::memcpy(data() + end, more.data(), more.size());
}

}  // namespace stoker

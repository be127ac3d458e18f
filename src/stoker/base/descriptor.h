#pragma once

#include <unistd.h>

#include <utility>

namespace stoker {

// Owns a file descriptor, or none.
class Descriptor {
 public:
  Descriptor() = default;
  // A negative number is none.
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Sets O_NONBLOCK, which affects every copy of the descriptor, a child's too.
void make_nonblocking(const Descriptor& descriptor);

// Sets close-on-exec, so that no program which this process starts inherits the descriptor.
void keep_from_children(const Descriptor& descriptor);

}  // namespace stoker

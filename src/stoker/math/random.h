// Counter-based random numbers. Every value is a function of a key alone, on every platform and in
// every release: changing anything here changes users' batches.
#pragma once

#include <cstdint>

namespace stoker {

// A bijection in which each input bit flips each output bit half of the time (SplitMix64's).
constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Names a stream of random numbers. Keys form a tree: seed, epoch, position, step.
class Key {
 public:
  constexpr Key() = default;
  constexpr explicit Key(uint64_t bits) : bits_(bits) {}

  // Unrelated to its parent and to any other child, also of a neighbouring parent.
  constexpr Key child(uint64_t number) const {
    return Key(mix64(mix64(bits_ ^ 0x6a09e667f3bcc908) + (number + 1) * 0x9e3779b97f4a7c15));
  }
  constexpr uint64_t bits() const { return bits_; }
  constexpr bool operator==(const Key&) const = default;

 private:
  uint64_t bits_ = 0;
};

// Draws a key's stream in order.
class Random {
 public:
  explicit Random(Key key) : base_(mix64(key.bits() ^ 0xbb67ae8584caa73b)) {}

  uint64_t bits() { return mix64(base_ + ++counter_ * 0x9e3779b97f4a7c15); }

  // Uniform in [0, bound), with no bias. `bound` is at least 1.
  uint64_t below(uint64_t bound);
  // Uniform in [low, high], both included.
  int between(int low, int high);
  // Uniform in [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  bool chance(double probability) { return uniform() < probability; }

 private:
  uint64_t base_;
  uint64_t counter_ = 0;
};

}  // namespace stoker

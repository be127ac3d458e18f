#include "stoker/loader/order/permutation.h"

#include <algorithm>
#include <bit>

namespace stoker {
namespace {

// A network of fewer bits has too few round functions to make all small orders equally likely.
constexpr int kLeastBits = 8;

}  // namespace

Permutation::Permutation(uint64_t size, Key key) : size_(size) {
  const int bits = std::max(kLeastBits, static_cast<int>(std::bit_width(size - 1)));
  low_bits_ = bits / 2;
  low_mask_ = (uint64_t{1} << low_bits_) - 1;
  high_mask_ = (uint64_t{1} << (bits - low_bits_)) - 1;
  Random random(key);
  for (uint64_t& round_key : round_keys_) round_key = random.bits();
}

uint64_t Permutation::operator()(uint64_t position) const {
  uint64_t low = position & low_mask_;
  uint64_t high = position >> low_bits_;
  do {
    // Sums, because exclusive or would give even permutations only.
    for (size_t round = 0; round < round_keys_.size(); round += 2) {
      high = (high + mix64(round_keys_[round] + low)) & high_mask_;
      low = (low + mix64(round_keys_[round + 1] + high)) & low_mask_;
    }
    position = high << low_bits_ | low;
  } while (position >= size_);
  return position;
}

}  // namespace stoker

#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "stoker/base/bytes.h"

namespace stoker::fuzz {

// A fuzzer's bytes, taken from the front as choices and as text. Past their end all is zeros.
class Input {
 public:
  // Ends a piece. With a length in its place, every insertion would spoil all later pieces.
  static constexpr std::string_view kEndOfPiece = "<|>";

  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  std::string_view take(size_t most) {
    const std::string_view taken = rest_.substr(0, most);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view rest() { return take(rest_.size()); }
  std::string_view piece() {
    const std::string_view taken = take(rest_.find(kEndOfPiece));
    take(kEndOfPiece.size());
    return taken;
  }

  uint8_t byte() { return empty() ? 0 : static_cast<uint8_t>(take(1)[0]); }
  // `bound` is from 1 to 256.
  int below(size_t bound) { return static_cast<int>(byte() % bound); }
  bool flag() { return below(2) == 1; }
  bool rarely() { return byte() >= 240; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // Mostly small, else near a power of two, where sums overflow.
  uint64_t number() {
    const uint8_t first = byte();
    if (first < 224) return first;
    const int bits = below(65);
    return (bits == 64 ? 0 : uint64_t{1} << bits) + first - 240;
  }

 private:
  std::string_view rest_;
};

// What piece() takes apart again.
inline std::string pieces(std::initializer_list<std::string_view> parts) {
  std::string joined;
  for (const std::string_view part : parts) joined.append(part).append(Input::kEndOfPiece);
  return joined;
}

// What byte() takes apart again.
inline std::string choices(std::initializer_list<uint8_t> values) {
  return {values.begin(), values.end()};
}

inline std::string string_of(const Bytes& bytes) { return std::string(as_text(bytes.view())); }

inline uint8_t* address_in(std::string& bytes, size_t offset) {
  return reinterpret_cast<uint8_t*>(bytes.data()) + offset;
}

// A copy with nothing around it, so that AddressSanitizer sees a read past either end.
inline std::vector<uint8_t> exact(std::string_view bytes) { return {bytes.begin(), bytes.end()}; }

}  // namespace stoker::fuzz

// JPEG's Huffman codes as tables that decode up to two coefficients in one look.
#pragma once

#include <array>
#include <cstdint>

#include "stoker/base/bytes.h"

namespace stoker::huffman {

constexpr int kLongestCode = 16;
// The most bits that follow a code in a file of 8-bit samples.
constexpr int kLargestSize = 11;

// A table entry: the one or two symbols that the stream's next kLookBits bits start with. The last
// symbol's value may go on past those bits, since it is the step's bits, as a number, plus a
// constant.
struct alignas(8) Step {
  static constexpr uint8_t kEndOfBlock = 64;
  static constexpr uint8_t kLongCode = 128;

  uint8_t bits = 0;
  // Places of the zigzag up to and including the last value, plus kEndOfBlock if that follows.
  // kLongCode if the look did not reach the first value's sign.
  uint8_t advance = kLongCode;
  // The first symbol alone: its zeros, its bits and, if another symbol follows, its value.
  uint8_t first_run = 0;
  uint8_t first_bits = 0;
  int16_t first_value = 0;
  uint16_t addend = 0;
};

// A table entry for skipping a block: all the symbols whose lengths the next bits reveal.
struct Leap {
  uint8_t bits = 0;
  uint8_t advance = 0;  // as a Step's
};

// Leaps are made this many at a time, so a table of them has as many to spare at its end.
constexpr size_t kLeapsAtOnce = 16;

// A code as a file states it.
struct Definition {
  std::array<uint8_t, kLongestCode> counts{};  // of codes of each length, from 1
  std::array<uint8_t, 256> symbols{};          // in the order of their codes

  bool operator==(const Definition&) const = default;
};

enum class Kind : uint8_t { kDc, kAc };

// False for a code that libjpeg refuses.
bool is_sound(const Definition& definition, Kind kind);

template <Kind kKind>
class Table {
 public:
  // A larger table holds more pairs, and no longer fits in the first cache.
  static constexpr int kLookBits = kKind == Kind::kAc ? 10 : 8;

  static constexpr int kLeapBits = kKind == Kind::kAc ? 12 : 0;

  // Returns false for a code that libjpeg refuses. Quick if the code is the one it had.
  bool define(const Definition& definition);

  // The stream's next bit is the highest.
  const Step& look(uint64_t stream) const { return steps_[stream >> (64 - kLookBits)]; }

  const Leap& leap(uint64_t stream) const
    requires(kKind == Kind::kAc)
  {
    return leaps_[stream >> (64 - kLeapBits)];
  }

  // The first symbol, where look() gave kLongCode. Gives kLongCode again for bits that are no code,
  // or none of a file of 8-bit samples.
  Step look_further(uint64_t stream) const;

 private:
  void assign_codes();
  void fill_steps();
  void fill_leaps();

  std::array<Step, size_t{1} << kLookBits> steps_{};
  std::array<Leap, (size_t{1} << kLeapBits) + kLeapsAtOnce> leaps_{};
  Definition definition_;
  bool is_sound_ = false;
  // For each length from 1, the 16 bits from which codes are longer, and what turns a code into
  // its place among the symbols.
  std::array<uint32_t, kLongestCode> limits_{};
  std::array<int, kLongestCode> offsets_{};
};

using DcTable = Table<Kind::kDc>;
using AcTable = Table<Kind::kAc>;

}  // namespace stoker::huffman

#include "stoker/image/jpeg/huffman.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace stoker::huffman {
namespace {

// A symbol is a run of zeros and the size in bits of the value after them. A value whose first bit
// is set is those bits; any other is negative, and 2 ^ size - 1 less.
template <Kind kKind>
Step step_of(uint32_t code, int length, uint8_t symbol, bool is_positive) {
  const int run = kKind == Kind::kAc ? symbol >> 4 : 0;
  const int size = kKind == Kind::kAc ? symbol & 15 : symbol;
  if (size > kLargestSize) return {};
  const bool ends_block = kKind == Kind::kAc && size == 0 && run != 15;
  const auto bits = static_cast<uint8_t>(length + size);
  // The sign multiplies, since a branch on it could not be predicted.
  const uint32_t bias = static_cast<uint32_t>(!is_positive) * (1 - (1U << size));
  return {.bits = bits,
          .advance = static_cast<uint8_t>(ends_block ? Step::kEndOfBlock : run + 1),
          .first_run = static_cast<uint8_t>(ends_block ? 0 : run),
          .first_bits = bits,
          .addend = static_cast<uint16_t>(bias - (code << size))};
}

// Writes kLeapsAtOnce leaps, each of `first` and then one of `rests`. A rest is left out if the
// places would add up to kEndOfBlock. A leap's bytes add as one number, since neither overflows.
void join_leaps(Leap first, const Leap* rests, Leap* to) {
  constexpr auto kPlaces = std::bit_cast<uint16_t>(Leap{0, Step::kEndOfBlock - 1});
  constexpr auto kEnd = std::bit_cast<uint16_t>(Leap{0, Step::kEndOfBlock});
  const auto start = std::bit_cast<uint16_t>(first);
  std::array<uint16_t, kLeapsAtOnce> leaps{};
  std::memcpy(leaps.data(), rests, sizeof leaps);
  // GCC would otherwise unroll this loop in full, and then not vectorize it.
#pragma GCC unroll 2
  for (uint16_t& leap : leaps) {
    const auto overflow = static_cast<uint16_t>((start + (leap & kPlaces)) & kEnd);
    leap = static_cast<uint16_t>(start + (overflow == 0 ? leap : 0));
  }
  std::memcpy(static_cast<void*>(to), leaps.data(), sizeof leaps);
}

}  // namespace

bool is_sound(const Definition& definition, Kind kind) {
  uint32_t code = 0;
  int count = 0;
  for (int length = 1; length <= kLongestCode; ++length, code <<= 1) {
    code += definition.counts[length - 1];
    count += definition.counts[length - 1];
    if (code >= 1U << length) return false;  // No code is all ones.
  }
  if (count > 256) return false;
  return kind == Kind::kAc ||
         std::all_of(definition.symbols.begin(), definition.symbols.begin() + count,
                     [](uint8_t size) { return size <= 15; });
}

template <Kind kKind>
bool Table<kKind>::define(const Definition& definition) {
  if (is_sound_ && definition == definition_) return true;
  definition_ = definition;
  is_sound_ = is_sound(definition, kKind);
  if (!is_sound_) return false;
  assign_codes();
  fill_steps();
  if constexpr (kKind == Kind::kAc) fill_leaps();
  return true;
}

template <Kind kKind>
void Table<kKind>::assign_codes() {
  uint32_t code = 0;
  int count = 0;
  for (int length = 1; length <= kLongestCode; ++length, code <<= 1) {
    offsets_[length - 1] = count - static_cast<int>(code);
    code += definition_.counts[length - 1];
    count += definition_.counts[length - 1];
    limits_[length - 1] = code << (kLongestCode - length);
  }
}

template <Kind kKind>
void Table<kKind>::fill_steps() {
  constexpr size_t kLooks = size_t{1} << kLookBits;
  std::array<Step, kLooks> singles{};
  std::array<uint8_t, kLooks> needed;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  needed.fill(kLookBits + 1);
  uint32_t code = 0;
  for (int length = 1; length <= kLookBits; ++length, code <<= 1) {
    for (int i = 0; i < definition_.counts[length - 1]; ++i, ++code) {
      const uint8_t symbol = definition_.symbols[offsets_[length - 1] + code];
      const int sign_bits = (symbol & 15) == 0 ? 0 : 1;
      const int spare = kLookBits - length - sign_bits;
      for (int sign = 0; sign <= sign_bits && spare >= 0; ++sign) {
        const Step step = step_of<kKind>(code, length, symbol, sign == 1);
        if (step.advance == Step::kLongCode) continue;
        const size_t first = size_t{code << sign_bits | sign} << spare;
        std::fill_n(&singles[first], size_t{1} << spare, step);
        std::fill_n(&needed[first], size_t{1} << spare, length + sign_bits);
      }
    }
  }
  steps_ = singles;
  if constexpr (kKind == Kind::kDc) return;

  for (size_t look = 0; look < kLooks;) {
    const Step first = singles[look];
    const int spare = kLookBits - first.bits;
    if (first.advance >= Step::kEndOfBlock || spare <= 0) {
      ++look;
      continue;
    }
    const auto prefix = static_cast<uint32_t>(look >> spare);
    for (size_t rest = 0; rest < kLooks; rest += size_t{1} << first.bits, ++look) {
      if (needed[rest] > spare) continue;
      const Step second = singles[rest];
      Step& both = steps_[look];
      both.bits += second.bits;
      both.advance += second.advance;
      both.first_value = static_cast<int16_t>(prefix + first.addend);
      both.addend = static_cast<uint16_t>(second.addend - (prefix << second.bits));
    }
  }
}

// The leaps of a look are a first symbol plus the leaps of a look that is so much shorter.
template <Kind kKind>
void Table<kKind>::fill_leaps() {
  // The leaps of each shorter look, repeated to make at least kLeapsAtOnce, and then the spare
  // ones.
  std::array<Leap, (size_t{1} << kLeapBits) + 2 * kLeapsAtOnce * kLeapBits> shorter{};
  const auto leaps_of = [&](int width) {
    return width == kLeapBits ? leaps_.data()
                              : &shorter[(size_t{1} << width) + 2 * kLeapsAtOnce * width];
  };
  for (int width = 1; width <= kLeapBits; ++width) {
    const Leap none = {0, width == kLeapBits ? Step::kLongCode : uint8_t{0}};
    Leap* const begin = leaps_of(width);
    Leap* to = begin;
    for (int length = 1, index = 0; length <= width; ++length) {
      const size_t count = size_t{1} << (width - length);
      for (int i = 0; i < definition_.counts[length - 1]; ++i, to += count) {
        const Step step = step_of<kKind>(0, length, definition_.symbols[index++], true);
        const Leap first = step.advance == Step::kLongCode ? none : Leap{step.bits, step.advance};
        const int left = step.advance < Step::kEndOfBlock ? std::max(width - step.bits, 0) : 0;
        const Leap* const rests = leaps_of(left);
        for (size_t done = 0; done < count; done += kLeapsAtOnce) {
          join_leaps(first, rests + done % (size_t{1} << left), to + done);
        }
      }
    }
    const size_t looks = size_t{1} << width;
    std::fill(to, begin + looks, none);
    for (size_t look = looks; look < kLeapsAtOnce; ++look) begin[look] = begin[look - looks];
  }
}

template <Kind kKind>
Step Table<kKind>::look_further(uint64_t stream) const {
  const auto next = static_cast<uint32_t>(stream >> (64 - kLongestCode));
  // A look fails on a shorter code only if its value is too large.
  if (next < limits_[kLookBits - 2]) return {};
  int length = kLookBits;
  for (int i = kLookBits - 1; i < kLongestCode; ++i) length += next >= limits_[i] ? 1 : 0;
  if (length > kLongestCode) return {};
  const uint32_t code = next >> (kLongestCode - length);
  return step_of<kKind>(code, length, definition_.symbols[offsets_[length - 1] + code],
                        (stream << length) >> 63 != 0);
}

template class Table<Kind::kDc>;
template class Table<Kind::kAc>;

}  // namespace stoker::huffman

#include "stoker/image/jpeg/huffman.h"

#include <algorithm>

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
  return {.bits = bits,
          .advance = static_cast<uint8_t>(ends_block ? Step::kEndOfBlock : run + 1),
          .first_run = static_cast<uint8_t>(ends_block ? 0 : run),
          .first_bits = bits,
          .addend = static_cast<uint16_t>((is_positive ? 0 : 1 - (1U << size)) - (code << size))};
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
  std::array<Leap, size_t{1} << kLeapBits> shorter{};  // a look of n bits starts at 2 ^ n
  for (int width = 1; width <= kLeapBits; ++width) {
    Leap* const begin = width == kLeapBits ? leaps_.data() : &shorter[size_t{1} << width];
    Leap* to = begin;
    for (int length = 1, index = 0; length <= width; ++length) {
      const size_t count = size_t{1} << (width - length);
      for (int i = 0; i < definition_.counts[length - 1]; ++i, to += count) {
        const Step first = step_of<kKind>(0, length, definition_.symbols[index++], true);
        if (first.advance == Step::kLongCode) {
          std::fill_n(to, count, Leap{});
        } else if (first.advance == Step::kEndOfBlock || first.bits >= width) {
          std::fill_n(to, count, Leap{first.bits, first.advance});
        } else {
          const size_t rests = size_t{1} << (width - first.bits);
          for (size_t rest = 0; rest < rests; ++rest) {
            const Leap more = shorter[rests + rest];
            // The places must not add up to kEndOfBlock.
            const bool fits = first.advance + more.advance % Step::kEndOfBlock < Step::kEndOfBlock;
            to[rest] = {static_cast<uint8_t>(first.bits + (fits ? more.bits : 0)),
                        static_cast<uint8_t>(first.advance + (fits ? more.advance : 0))};
          }
          for (size_t done = rests; done < count; done *= 2) std::copy_n(to, done, to + done);
        }
      }
    }
    std::fill(to, begin + (size_t{1} << width), Leap{});
  }
  for (Leap& leap : leaps_) leap.advance = leap.advance == 0 ? Step::kLongCode : leap.advance;
}

template <Kind kKind>
Step Table<kKind>::look_further(uint64_t stream) const {
  const auto next = static_cast<uint32_t>(stream >> (64 - kLongestCode));
  int length = 1;
  for (const uint32_t limit : limits_) length += next >= limit ? 1 : 0;
  if (length > kLongestCode) return {};
  const uint32_t code = next >> (kLongestCode - length);
  return step_of<kKind>(code, length, definition_.symbols[offsets_[length - 1] + code],
                        (stream << length) >> 63 != 0);
}

template class Table<Kind::kDc>;
template class Table<Kind::kAc>;

}  // namespace stoker::huffman

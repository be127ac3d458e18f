// Nearly all of this is scalar. It is built for each target for the shifts that come with AVX2.
//
// The time goes into one chain: a look gives a length, which shifts the stream for the next look.
// Everything else is kept off that chain, and a block has one branch that cannot be predicted.
#include "stoker/image/jpeg/mcu_kernel.h"
#include "stoker/math/simd_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/jpeg/mcu_kernel_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using huffman::Step;

class BitStream {
 public:
  HWY_INLINE BitStream(const uint8_t* bytes, size_t bit) : next_(bytes + bit / 8) {
    refill();
    drop(bit % 8);
    refill();
  }

  // The next bits, enough for a look, as they were before the last refill.
  HWY_INLINE uint64_t ahead() const { return ahead_; }
  // Enough for any symbol.
  HWY_INLINE uint64_t bits() const { return bits_; }
  HWY_INLINE size_t bit(const uint8_t* bytes) const { return (next_ - bytes) * 8 - count_; }

  HWY_INLINE int16_t value(const Step& step) const {
    return static_cast<int16_t>((bits_ >> (-step.bits & 63)) + step.addend);
  }

  // A refill makes all 64 bits valid, and a look's symbols take at most 23: there is room for two
  // of those and a look between refills.
  HWY_INLINE void drop(size_t count) {
    ahead_ = bits_ <<= count;
    count_ -= count;
  }

  HWY_INLINE void refill() {
    bits_ |= __builtin_bswap64(load<uint64_t>(next_)) >> count_;
    next_ += (count_ ^ 63) / 8;
    count_ |= 56;
  }

 private:
  const uint8_t* next_;
  uint64_t bits_ = 0;
  uint64_t ahead_ = 0;
  size_t count_ = 0;
};

template <bool kKeep>
HWY_INLINE void put(const Step& step, const BitStream& stream, int16_t* block, size_t place) {
  if constexpr (kKeep) {
    block[place + step.first_run] = step.first_value;
    block[place + step.advance - 1] = stream.value(step);
  }
}

// Takes steps, or leaps, for as long as they stay inside the block, and the one that ends it if
// that is by a plain end of block. Returns whether it was.
template <bool kKeep>
HWY_INLINE bool run(const huffman::AcTable& table, BitStream& stream, int16_t* block,
                    size_t& place) {
  const auto look = [&]() HWY_ATTR {
    if constexpr (kKeep) {
      return &table.look(stream.ahead());
    } else {
      return &table.leap(stream.ahead());
    }
  };
  auto* step = look();
  const auto take = [&]() HWY_ATTR {
    const size_t bits = step->bits;
    const size_t advance = step->advance;
    if constexpr (kKeep) put<true>(*step, stream, block, place);
    place += advance;
    stream.drop(bits);
  };
  while (place + step->advance < 64) {
    take();
    step = look();
    if (place + step->advance >= 64) break;
    take();
    step = look();
    stream.refill();
  }
  const bool ends = step->advance >= Step::kEndOfBlock && place + step->advance < 128;
  if (HWY_LIKELY(ends)) take();
  stream.refill();
  return ends;
}

// Returns false if it is lost.
template <bool kKeep>
HWY_INLINE bool decode_ac(const huffman::AcTable& table, BitStream& stream, int16_t* block) {
  size_t place = 1;
  while (HWY_UNLIKELY(!run<kKeep>(table, stream, block, place))) {
    // A long code, or a block whose last coefficient is not zero: go by one symbol.
    const Step* step = &table.look(stream.bits());
    Step found;
    if (step->advance == Step::kLongCode) {
      found = table.look_further(stream.bits());
      if (found.advance == Step::kLongCode) return false;
      step = &found;
    }
    put<kKeep>(*step, stream, block, place);
    const bool first_fills = place + step->first_run >= 63;
    // What looks like a second symbol then belongs to the next block.
    stream.drop(first_fills ? step->first_bits : step->bits);
    stream.refill();
    if (first_fills) return place + step->first_run == 63;
    place += step->advance;
    if (place >= 64) return place == 64 || step->advance >= Step::kEndOfBlock;
  }
  return true;
}

template <bool kKeep>
HWY_NOINLINE int decode_some(const mcus::Layout& layout, const uint8_t* bytes, size_t last_byte,
                             mcus::Cursor& cursor, int count, int16_t* block) {
  BitStream stream(bytes, cursor.bit);
  const mcus::Layout::Block* const end = layout.blocks.data() + layout.count;
  int done = 0;
  do {
    for (const mcus::Layout::Block* part = layout.blocks.data(); part != end; ++part) {
      Step step = part->dc->look(stream.ahead());
      if (HWY_UNLIKELY(step.advance == Step::kLongCode)) {
        step = part->dc->look_further(stream.bits());
        cursor.is_lost |= step.advance == Step::kLongCode;
      }
      const uint16_t dc = cursor.last_dc[part->component] += stream.value(step);
      stream.drop(step.bits);
      stream.refill();
      if constexpr (kKeep) {
        const Tag<int16_t> d;
#pragma GCC unroll 8
        for (size_t i = 0; i < 64; i += hn::Lanes(d)) hn::Store(hn::Zero(d), d, block + i);
        block[0] = static_cast<int16_t>(dc);
      }
      if (HWY_UNLIKELY(!decode_ac<kKeep>(*part->ac, stream, block))) cursor.is_lost = true;
      if constexpr (kKeep) block += 64;
    }
  } while (++done < count && stream.bit(bytes) / 8 <= last_byte);
  cursor.bit = stream.bit(bytes);
  return done;
}

int decode_mcus(const mcus::Layout& layout, const uint8_t* bytes, size_t last_byte,
                mcus::Cursor& cursor, int count, int16_t* blocks) {
  return blocks == nullptr ? decode_some<false>(layout, bytes, last_byte, cursor, count, blocks)
                           : decode_some<true>(layout, bytes, last_byte, cursor, count, blocks);
}

mcus::Copied unstuff(ByteView from, std::span<uint8_t> to) {
  const Tag<uint8_t> d;
  size_t read = 0;
  size_t written = 0;
  while (read + kVectorBytes < from.size() && written + kVectorBytes <= to.size()) {
    const auto bytes = hn::LoadU(d, &from[read]);
    hn::StoreU(bytes, d, &to[written]);
    const intptr_t escape = hn::FindFirstTrue(d, bytes == hn::Set(d, 0xff));
    if (HWY_LIKELY(escape < 0)) {
      read += kVectorBytes;
      written += kVectorBytes;
    } else {
      if (from[read + escape + 1] != 0) break;
      read += escape + 2;
      written += escape + 1;
    }
  }
  return {read, written};
}

size_t find_marker(ByteView bytes) {
  const Tag<uint8_t> d;
  size_t place = 0;
  for (; place + kVectorBytes < bytes.size(); place += kVectorBytes) {
    const auto escapes = hn::LoadU(d, bytes.data() + place) == hn::Set(d, 0xff);
    const auto stuffing = hn::LoadU(d, bytes.data() + place + 1) == hn::Zero(d);
    if (!hn::AllFalse(d, hn::AndNot(stuffing, escapes))) break;
  }
  for (; place + 1 < bytes.size(); ++place) {
    if (bytes[place] == 0xff && bytes[place + 1] != 0) return place;
  }
  return bytes.size();
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(decode_mcus);
HWY_EXPORT(unstuff);
HWY_EXPORT(find_marker);

mcus::Copied mcus::unstuff(ByteView from, std::span<uint8_t> to) {
  return STOKER_DISPATCH(unstuff)(from, to);
}

size_t mcus::find_marker(ByteView bytes) { return STOKER_DISPATCH(find_marker)(bytes); }

int mcus::decode(const Layout& layout, const uint8_t* bytes, size_t last_byte, Cursor& cursor,
                 int count, int16_t* blocks) {
  return STOKER_DISPATCH(decode_mcus)(layout, bytes, last_byte, cursor, count, blocks);
}

}  // namespace stoker
#endif

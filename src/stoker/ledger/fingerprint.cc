#include "stoker/ledger/fingerprint.h"

#include <algorithm>

#include "stoker/ledger/fingerprint_kernel.h"
#include "stoker/math/random.h"

namespace stoker::ledger {
namespace {

constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;

constexpr BlockKeys kKeys = [] {
  BlockKeys keys{};
  for (size_t i = 0; i < kBlockWords; ++i) {
    const uint64_t key = mix64((i + 1) * kGolden) | 1;
    keys.low[i] = static_cast<uint32_t>(key);
    keys.high[i] = static_cast<uint32_t>(key >> 32);
  }
  return keys;
}();

// The fingerprint of bytes that come in pieces.
class Stream {
 public:
  void add(const uint8_t* data, size_t size) {
    while (size > 0) {
      const size_t taken = std::min(size, kBlockBytes - held_);
      if (taken == kBlockBytes) {
        add_block(data, taken);
      } else {
        std::memcpy(&block_[held_], data, taken);
        hold(taken);
      }
      data += taken;
      size -= taken;
    }
  }

  // Adds `count` values that lie `stride` bytes apart. All that came before were of type T too.
  template <class T>
  void gather(const uint8_t* data, size_t count, int64_t stride) {
    while (count > 0) {
      const size_t taken = std::min(count, (kBlockBytes - held_) / sizeof(T));
      uint8_t* to = &block_[held_];
      for (size_t i = 0; i < taken; ++i, data += stride) store(to + i * sizeof(T), load<T>(data));
      hold(taken * sizeof(T));
      count -= taken;
    }
  }

  // Adds `planes` runs of `count` values, which are interleaved, as in a channels-last tensor.
  template <class T>
  void add_planes(const uint8_t* data, size_t planes, size_t count) {
    constexpr size_t kInBlock = kBlockBytes / sizeof(T);
    const bool is_aligned = reinterpret_cast<uintptr_t>(data) % sizeof(T) == 0;
    if (planes == 3 && count >= 2 * kInBlock && is_aligned) {
      add_colours<T>(data, count);
    } else if (sizeof(T) == 4 && planes >= 4 && count >= 4 && count <= 256 && is_aligned) {
      add_short_planes(reinterpret_cast<const uint32_t*>(data), planes, count);
    } else {
      for (size_t plane = 0; plane < planes; ++plane)
        gather<T>(data + plane * sizeof(T), count, static_cast<int64_t>(planes * sizeof(T)));
    }
  }

  uint64_t finish() {
    if (held_ > 0) add_block(block_.data(), held_);
    return sum_ + mix64(~size_);
  }

 private:
  // Blocks may be summed in any order, so the three planes' share one pass through memory.
  template <class T>
  void add_colours(const uint8_t* data, size_t count) {
    constexpr size_t kInBlock = kBlockBytes / sizeof(T);
    constexpr size_t kPixel = 3 * sizeof(T);
    const size_t rounds = count / kInBlock - 1;  // a pixel follows, for pick_thirds() to read
    std::array<const uint8_t*, 3> starts{};
    std::array<uint64_t, 3> numbers{};
    for (size_t plane = 0; plane < 3; ++plane, data += sizeof(T)) {
      const size_t head = (kBlockBytes - held_) % kBlockBytes / sizeof(T);
      gather<T>(data, head, kPixel);
      starts[plane] = data + head * kPixel;
      numbers[plane] = blocks_;
      blocks_ += rounds;
      size_ += rounds * kBlockBytes;
      const size_t done = head + rounds * kInBlock;
      gather<T>(data + done * kPixel, count - done, kPixel);
    }
    alignas(64) std::array<uint8_t, kBlockBytes> picked;
    for (size_t round = 0; round < rounds; ++round) {
      for (size_t plane = 0; plane < 3; ++plane) {
        const size_t offset = round * 3 * kBlockBytes;
        const uint8_t* ahead = std::ranges::max(starts) + offset + (3 + plane) * kBlockBytes;
        pick_thirds(starts[plane] + offset, sizeof(T), ahead, picked.data());
        sum_ += term(picked.data(), kBlockBytes, ++numbers[plane]);
      }
    }
  }

  // Such as a convolution's 3 x 3 weights.
  void add_short_planes(const uint32_t* data, size_t planes, size_t count) {
    alignas(64) std::array<uint32_t, 5 * kBlockWords> turned;
    const size_t pieces = (planes - 1) / (turned.size() / count) + 1;
    for (size_t piece = 0; piece < pieces; ++piece) {
      const size_t first = planes * piece / pieces;
      const size_t taken = planes * (piece + 1) / pieces - first;
      turn_words(data + first, count, taken, planes, turned.data());
      add(reinterpret_cast<const uint8_t*>(turned.data()), taken * count * sizeof(uint32_t));
    }
  }

  static uint64_t term(const uint8_t* data, size_t size, uint64_t number) {
    return mix64(weighted_sum(data, size, kKeys) + number * kGolden);
  }

  void hold(size_t more) {
    held_ += more;
    if (held_ == kBlockBytes) add_block(block_.data(), std::exchange(held_, 0));
  }

  void add_block(const uint8_t* data, size_t size) {
    sum_ += term(data, size, ++blocks_);
    size_ += size;
  }

  std::array<uint8_t, kBlockBytes> block_;
  size_t held_ = 0;
  uint64_t sum_ = 0;
  uint64_t blocks_ = 0;
  uint64_t size_ = 0;
};

// A tensor's bytes as runs of adjacent ones, under as few loops as will do.
class Layout {
 public:
  explicit Layout(const TensorView& tensor) : run_(tensor.element_size) {
    for (size_t axis = tensor.shape.size(); axis-- > 0;) {
      const int64_t count = tensor.shape[axis];
      const int64_t stride = tensor.strides[axis] * static_cast<int64_t>(tensor.element_size);
      if (count == 0) {
        run_ = 0;
        loops_.clear();
        return;
      }
      if (count == 1) continue;
      if (loops_.empty() && stride == static_cast<int64_t>(run_)) {
        run_ *= count;
      } else if (!loops_.empty() && stride == loops_.back().count * loops_.back().stride) {
        loops_.back().count *= count;
      } else {
        loops_.push_back({count, stride});
      }
    }
  }

  uint64_t fingerprint_at(const uint8_t* data) const {
    if (loops_.empty()) return fingerprint(ByteView(data, run_));
    Stream stream;
    const size_t depth = loops_.size() - 1;
    if (run_ == 1) {
      feed<uint8_t>(stream, data, depth);
    } else if (run_ == 2) {
      feed<uint16_t>(stream, data, depth);
    } else {
      feed<uint32_t>(stream, data, depth);
    }
    return stream.finish();
  }

 private:
  struct Loop {
    int64_t count;
    int64_t stride;  // in bytes
  };

  // Runs of one T have quicker ways than others.
  template <class T>
  void feed(Stream& stream, const uint8_t* data, size_t depth) const {
    const auto [count, stride] = loops_[depth];
    const bool is_value = run_ == sizeof(T);
    if (depth == 1 && is_value && stride == sizeof(T) && loops_[0].stride == count * stride) {
      stream.add_planes<T>(data, count, loops_[0].count);
    } else if (depth > 0) {
      for (int64_t i = 0; i < count; ++i) feed<T>(stream, data + i * stride, depth - 1);
    } else if (is_value) {
      stream.gather<T>(data, count, stride);
    } else {
      for (int64_t i = 0; i < count; ++i) stream.add(data + i * stride, run_);
    }
  }

  size_t run_;
  std::vector<Loop> loops_;  // innermost first
};

}  // namespace

uint64_t fingerprint(ByteView bytes) {
  Stream stream;
  stream.add(bytes.data(), bytes.size());
  return stream.finish();
}

uint64_t fingerprint(const TensorView& tensor) {
  return Layout(tensor).fingerprint_at(tensor.data);
}

std::vector<uint64_t> row_fingerprints(const TensorView& tensor) {
  const Layout row(
      {nullptr, tensor.element_size, tensor.shape.subspan(1), tensor.strides.subspan(1)});
  // An empty tensor may have no address to count from.
  const int64_t stride =
      tensor.data == nullptr ? 0 : tensor.strides[0] * static_cast<int64_t>(tensor.element_size);
  std::vector<uint64_t> rows(tensor.shape[0]);
  for (int64_t i = 0; i < tensor.shape[0]; ++i)
    rows[i] = row.fingerprint_at(tensor.data + i * stride);
  return rows;
}

}  // namespace stoker::ledger

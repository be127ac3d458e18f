#include "stoker/ledger/fingerprint.h"

#include <algorithm>

#include "stoker/base/random.h"
#include "stoker/ledger/fingerprint_kernel.h"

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

  uint64_t finish() {
    if (held_ > 0) add_block(block_.data(), held_);
    return sum_ + mix64(~size_);
  }

 private:
  void hold(size_t more) {
    held_ += more;
    if (held_ == kBlockBytes) add_block(block_.data(), std::exchange(held_, 0));
  }

  void add_block(const uint8_t* data, size_t size) {
    sum_ += mix64(weighted_sum(data, size, kKeys) + ++blocks_ * kGolden);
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
    feed(stream, data, loops_.size() - 1);
    return stream.finish();
  }

 private:
  struct Loop {
    int64_t count;
    int64_t stride;  // in bytes
  };

  void feed(Stream& stream, const uint8_t* data, size_t depth) const {
    const auto [count, stride] = loops_[depth];
    if (depth > 0) {
      for (int64_t i = 0; i < count; ++i) feed(stream, data + i * stride, depth - 1);
    } else if (run_ == 1) {
      stream.gather<uint8_t>(data, count, stride);
    } else if (run_ == 2) {
      stream.gather<uint16_t>(data, count, stride);
    } else if (run_ == 4) {
      stream.gather<uint32_t>(data, count, stride);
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

#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <numeric>
#include <string>
#include <thread>

#include "stoker/dataset/dataset.h"
#include "support/test_images.h"

namespace stoker::test {

// A JPEG whose end marker comes right after its header, so it opens but gives no pixels.
inline Bytes damaged_jpeg(Size size) {
  Bytes jpeg = make_jpeg(size, 1);
  constexpr size_t kScanHeader = 14;
  jpeg.resize(as_text(jpeg.view()).rfind("\xff\xda") + kScanHeader);
  jpeg.append(as_bytes("\xff\xd9"));
  return jpeg;
}

// Image i has every value equal to i mod 251. Set the hooks before use; any thread calls them.
class FakeStore final : public SampleStore {
 public:
  static constexpr size_t kFileSize = 1000;

  explicit FakeStore(uint64_t size, bool cheap = false) : size_(size), cheap_(cheap) {}

  static uint8_t value_of(uint64_t index) { return index % 251; }

  uint64_t size() const override { return size_; }
  std::string relative_path(uint64_t index) const override { return name(index); }
  std::string name(uint64_t index) const override { return std::to_string(index) + ".jpg"; }
  bool reads_are_cheap() const override { return cheap_; }

  void read(uint64_t index, Bytes& out) const override {
    ++reads;
    before_read(index);
    out.reset(kFileSize);
    std::ranges::fill(out.span(), value_of(index));
    store(out.data(), this_thread());
  }

  // The content is valid until the thread's next call.
  Content content(uint64_t index, ByteView stored) const override {
    ++opens;
    on_open(index, load<size_t>(stored.data()) == this_thread());
    const Size size = size_of_image(index);
    thread_local Bytes bytes;
    if (is_damaged(index)) {
      bytes = damaged_jpeg(size);
      return {bytes.view()};
    }
    bytes.reset(3 * size.area());
    std::ranges::fill(bytes.span(), stored.back());
    return {bytes.view(), Content::Encoding::kPixels, {size}};
  }

  std::function<void(uint64_t)> before_read = [](uint64_t) {};
  std::function<void(uint64_t, bool read_by_this_thread)> on_open = [](uint64_t, bool) {};
  std::function<Size(uint64_t)> size_of_image = [](uint64_t) { return Size{5, 3}; };
  // Such an image opens, and fails when its pixels are asked for.
  std::function<bool(uint64_t)> is_damaged = [](uint64_t) { return false; };

  mutable std::atomic<int> reads = 0;
  mutable std::atomic<int> opens = 0;

 private:
  static size_t this_thread() { return std::hash<std::thread::id>()(std::this_thread::get_id()); }

  uint64_t size_;
  bool cheap_;
};

// Sample i has the label i.
inline Dataset dataset_of(
    const std::shared_ptr<const FakeStore>& store,
    std::shared_ptr<const Transform> transform = std::make_shared<Compose>()) {
  std::vector<int64_t> labels(store->size());
  std::iota(labels.begin(), labels.end(), 0);
  return {store, Labels::of_classes(labels), std::move(transform)};
}

// False only if `condition` stays false for far longer than any machine needs.
inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace stoker::test

#pragma once

#include <memory>

#include "stoker/dataset/store/sample_store.h"

namespace stoker {

// Images of one size that lie decoded in memory, one after another.
class ArrayStore final : public SampleStore {
 public:
  struct Layout {
    uint64_t count = 0;
    Size size;
    int channels = 3;
    // Each image is its channels' planes, as in CIFAR's files, and not packed pixels.
    bool planar = false;
  };

  // Any thread may release `pixels`. Throws UsageError for a layout that is no image's.
  ArrayStore(std::shared_ptr<const uint8_t> pixels, const Layout& layout);

  uint64_t size() const override { return layout_.count; }
  std::string relative_path(uint64_t index) const override;
  std::string name(uint64_t index) const override;
  void read(uint64_t /*index*/, Bytes& out) const override { out.reset(0); }
  bool reads_are_cheap() const override { return true; }
  // Points into the array, so read() has nothing to copy.
  Content content(uint64_t index, ByteView stored) const override;

 private:
  std::shared_ptr<const uint8_t> pixels_;
  Layout layout_;
};

}  // namespace stoker

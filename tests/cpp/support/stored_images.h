// Reading and decoding a store's images on the calling thread.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset/dataset.h"
#include "stoker/loader/pipeline/sample.h"

namespace stoker::test {

// `stored` is what the store's read() gave.
inline std::unique_ptr<Source> open_stored(const SampleStore& store, uint64_t index,
                                           const Bytes& stored) {
  return open_content(store.content(index, stored.view()));
}

// The image's untransformed pixels. Errors name the file, as they do in a loader.
inline std::string load_pixels(const std::shared_ptr<const SampleStore>& store, uint64_t index) {
  const Dataset dataset(store, Labels::of_classes(std::vector<int64_t>(store->size())),
                        std::make_shared<const Compose>());
  Bytes stored;
  store->read(index, stored);
  std::string pixels;
  dataset.decode(index, stored.view(), {},
                 [&](Canvas& canvas) { pixels = as_text(Sample::of(canvas).pixels.view()); });
  return pixels;
}

}  // namespace stoker::test

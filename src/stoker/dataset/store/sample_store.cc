#include "stoker/dataset/store/sample_store.h"

#include "stoker/image/decode.h"

namespace stoker {

std::unique_ptr<Source> SampleStore::open(uint64_t index, ByteView bytes) const {
  try {
    return open_image(bytes);
  } catch (const ImageError& error) {
    throw explain(index, error);
  }
}

}  // namespace stoker

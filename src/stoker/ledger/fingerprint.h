// A 64-bit summary of a tensor's bytes in row-major order, whatever its strides. It needs only
// integer sums, so that an accelerator can compute the same value; docs/formats/ledger.md defines
// it. It finds accidents, not forgeries. Changing it changes the format.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "stoker/base/bytes.h"

namespace stoker::ledger {

// Host memory that the caller keeps alive. Strides count elements, and there is one for each size.
struct TensorView {
  const uint8_t* data = nullptr;
  size_t element_size = 1;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;
};

uint64_t fingerprint(ByteView bytes);
uint64_t fingerprint(const TensorView& tensor);

// The fingerprints of `tensor[0]`, `tensor[1]` and so on. The tensor has at least one dimension.
std::vector<uint64_t> row_fingerprints(const TensorView& tensor);

}  // namespace stoker::ledger

#pragma once

#include "stoker/image/render.h"
#include "stoker/transform/tensor_format.h"
#include "stoker/transform/value_map.h"

namespace stoker {

// Writes rows of pixels to their place in a tensor, as mapped values. A thread has one at a time.
class TensorWriter final : public RowSink {
 public:
  // With kUint8 the map is not applied.
  TensorWriter(void* out, Shape shape, const TensorFormat& format, const ValueMap& values);
  ~TensorWriter() override;
  TensorWriter(const TensorWriter&) = delete;
  TensorWriter& operator=(const TensorWriter&) = delete;

  void write(const Rows& rows) override;

 private:
  class Converter;

  void put(ConstLines from, int lines, int channel, uint8_t* to) const;

  uint8_t* out_;
  Shape shape_;
  bool interleaved_;
  size_t line_values_;
  size_t line_bytes_;
  bool streams_;
  const Converter* converter_;  // null for kUint8
};

}  // namespace stoker

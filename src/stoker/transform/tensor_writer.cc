#include "stoker/transform/tensor_writer.h"

#include <optional>

#include "stoker/math/simd.h"

namespace stoker {

// A table of torch's value for each byte decides the result. The SIMD formula stands in for it only
// once it has given the same bits for every byte on this CPU.
class TensorWriter::Converter {
 public:
  Converter(const ValueMap& values, DType dtype)
      : values_(values), dtype_(dtype), target_(simd_target()), formula_(values.formula()) {
    std::array<uint8_t, 256> bytes{};
    for (size_t byte = 0; byte < bytes.size(); ++byte) bytes[byte] = static_cast<uint8_t>(byte);
    for (int c = 0; c < 3; ++c) {
      for (const uint8_t byte : bytes) table_[c][byte] = bits_of(values(c, byte), dtype);
      std::array<uint8_t, 256 * sizeof(float)> wanted{};
      std::array<uint8_t, 256 * sizeof(float)> got{};
      look_up({{bytes.data(), 0}, {wanted.data(), 0}, 1, bytes.size(), c, dtype, false}, 0);
      to_float(formula_, {{bytes.data(), 0}, {got.data(), 0}, 1, bytes.size(), c, dtype, false});
      formula_is_exact_ = formula_is_exact_ && got == wanted;
    }
  }

  // Valid until this thread's next call.
  static const Converter& of(const ValueMap& values, DType dtype) {
    thread_local std::optional<Converter> last;
    if (!last || last->values_ != values || last->dtype_ != dtype ||
        last->target_ != simd_target()) {
      last.emplace(values, dtype);
    }
    return *last;
  }

  DType dtype() const { return dtype_; }

  void convert(const FloatConversion& job) const {
    const size_t done = formula_is_exact_ ? to_float(formula_, job) : 0;
    if (done < job.values) look_up(job, done);
  }

 private:
  void look_up(const FloatConversion& job, size_t first) const {
    if (dtype_ == DType::kFloat32) {
      look_up_as<uint32_t>(job, first);
    } else {
      look_up_as<uint16_t>(job, first);
    }
  }

  template <class Bits>
  void look_up_as(const FloatConversion job, size_t first) const {
    const size_t step = job.channel < 0 ? 3 : 1;
    for (int line = 0; line < job.lines; ++line) {
      const uint8_t* from = job.from[line];
      uint8_t* to = job.to[line];
      for (size_t turn = 0; turn < step; ++turn) {
        const auto& table = table_[job.channel < 0 ? (first + turn) % 3 : job.channel];
        for (size_t i = first + turn; i < job.values; i += step) {
          store(to + i * sizeof(Bits), static_cast<Bits>(table[from[i]]));
        }
      }
    }
  }

  ValueMap values_;
  DType dtype_;
  std::string_view target_;
  FloatFormula formula_;
  bool formula_is_exact_ = true;
  std::array<std::array<uint32_t, 256>, 3> table_{};
};

TensorWriter::TensorWriter(void* out, Shape shape, const TensorFormat& format,
                           const ValueMap& values)
    : out_(static_cast<uint8_t*>(out)),
      shape_(shape),
      interleaved_(format.channels_last && shape.channels > 1),
      line_values_(static_cast<size_t>(shape.width) * (interleaved_ ? shape.channels : 1)),
      line_bytes_(line_values_ * size_of(format.dtype)),
      streams_(format.bypass_cache && (reinterpret_cast<uintptr_t>(out) | line_bytes_) % 64 == 0),
      converter_(format.dtype == DType::kUint8 ? nullptr : &Converter::of(values, format.dtype)) {}

TensorWriter::~TensorWriter() {
  if (streams_) finish_streaming();
}

void TensorWriter::write(const Rows& rows) {
  if (!interleaved_) {
    for (int c = 0; c < shape_.channels; ++c) {
      put({rows.plane.first + c * rows.plane_stride, rows.plane.stride}, rows.count, c,
          out_ + (static_cast<size_t>(c) * shape_.height + rows.top) * line_bytes_);
    }
    return;
  }
  thread_local Bytes pixels;
  pixels.reset(line_values_ * rows.count);
  for (int y = 0; y < rows.count; ++y) {
    join_channels(rows.plane[y], rows.plane_stride, shape_.width, pixels.data() + y * line_values_);
  }
  put({pixels.data(), line_values_}, rows.count, -1, out_ + rows.top * line_bytes_);
}

void TensorWriter::put(ConstLines from, int lines, int channel, uint8_t* to) const {
  if (converter_ == nullptr) {
    for (int y = 0; y < lines; ++y) std::memcpy(to + y * line_bytes_, from[y], line_bytes_);
    return;
  }
  converter_->convert(
      {from, {to, line_bytes_}, lines, line_values_, channel, converter_->dtype(), streams_});
}

}  // namespace stoker

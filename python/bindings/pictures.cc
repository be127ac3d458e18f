// Deferred images, and the arithmetic on tensors that follows them.
#include "pictures.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "paths.h"
#include "stoker/base/clock.h"
#include "stoker/deferred/computed.h"
#include "stoker/deferred/file_picture.h"
#include "stoker/deferred/steps.h"
#include "stoker/image/ops/floats.h"
#include "stoker/transform/tensor_writer.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;
using deferred::require;

using Sides = std::pair<int, int>;
using Radii = std::pair<float, float>;
using Tensor = nb::ndarray<nb::ndim<3>, nb::device::cpu>;

// By value, because a shared_ptr from Python would bring a deleter that takes the GIL.
struct PictureHandle {
  PicturePtr picture;
};

struct MakerHandle {
  PictureMaker make;
};

thread_local Clock::duration time_on_pixels{};

// A picture's decoder may need the GIL while it holds the picture's lock. So nothing that locks a
// picture may hold the GIL.
void compute(const std::function<void()>& work) {
  const Clock::time_point started = Clock::now();
  without_gil(work);
  time_on_pixels += Clock::now() - started;
}

PictureHandle handle_of(PicturePtr picture) {
  if (picture->is_deep()) compute([&] { picture->pixels(Box::of(picture->size())); });
  return {std::move(picture)};
}

Size size_from(Sides size) { return {size.first, size.second}; }

// By Pillow's numbers for them.
Filter filter_numbered(int number) {
  constexpr std::array kFilters = {Filter::kNearest, Filter::kLanczos, Filter::kBilinear,
                                   Filter::kBicubic, Filter::kBox};
  require(number >= 0 && number < std::ssize(kFilters));
  return kFilters[number];
}

PictureHandle of_bytes(const nb::bytes& pixels, Sides sides, int channels, int step) {
  const Size size = size_from(sides);
  deferred::require_usual(size);
  require(pixels.size() == static_cast<size_t>(size.area()) * step);
  const ByteView bytes = as_bytes(view_of(pixels));
  Image image;
  compute([&] { image = Image::from_interleaved(bytes.data(), size, channels, step); });
  return {deferred::of_pixels(std::move(image), channels)};
}

// `decode` takes the file's bytes, and returns a picture.
deferred::OtherDecoder decoder_calling(nb::handle decode) {
  if (decode.is_none()) return nullptr;
  return [function = share(decode)](ByteView file) {
    const PicturePtr picture = [&] {
      const nb::gil_scoped_acquire gil;
      const nb::object made = nb::handle(function.get())(python_bytes(as_text(file)));
      return nb::cast<PictureHandle>(made).picture;
    }();
    return picture->copy(Box::of(picture->size()), picture->format().channels);
  };
}

nb::tuple of_jpeg(const nb::bytes& file, const CacheHandle* cache, nb::handle decode) {
  const deferred::OtherDecoder other = decoder_calling(decode);
  const ByteView bytes = as_bytes(view_of(file));
  deferred::OpenedJpeg opened;
  compute([&] {
    opened = deferred::of_jpeg(bytes, cache == nullptr ? nullptr : cache->cache.get(), other);
  });
  return nb::make_tuple(opened.picture ? nb::cast(PictureHandle{opened.picture}) : nb::none(),
                        opened.was_cached);
}

nb::bytes packed_bytes(const PictureHandle& self) {
  Picture& picture = *self.picture;
  const auto size = static_cast<Py_ssize_t>(picture.size().area() * picture.format().channels);
  auto bytes = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, size));
  if (!bytes.is_valid()) throw nb::python_error();
  auto* out = reinterpret_cast<uint8_t*>(PyBytes_AsString(bytes.ptr()));
  compute([&] { picture.write_packed(out, false); });
  return bytes;
}

void write_packed(const PictureHandle& self, const nb::ndarray<uint8_t, nb::c_contig>& out,
                  bool reversed) {
  Picture& picture = *self.picture;
  require(std::cmp_equal(out.size(), picture.size().area() * picture.format().channels));
  compute([&] { picture.write_packed(out.data(), reversed); });
}

// How a tensor of channels, rows and columns lies in memory, with no gaps.
struct TensorLayout {
  Shape shape;
  bool channels_last = false;

  bool operator==(const TensorLayout&) const = default;
};

template <class Value>
TensorLayout layout_of(const Tensor& tensor) {
  require(tensor.dtype() == nb::dtype<Value>() && tensor.size() > 0 && tensor.size() <= kMaxPixels);
  const auto side = [&](size_t axis) { return static_cast<int>(tensor.shape(axis)); };
  const Shape shape = {side(0), side(1), side(2)};
  require(shape.channels == 1 || shape.channels == 3);
  const auto has_strides = [&](std::array<int, 3> strides) {
    for (size_t axis = 0; axis < 3; ++axis) {
      if (side(axis) > 1 && tensor.stride(axis) != strides[axis]) return false;
    }
    return true;
  };
  if (has_strides({shape.height * shape.width, shape.width, 1})) return {shape, false};
  require(has_strides({1, 3 * shape.width, 3}));
  return {shape, true};
}

// As floats from 0 to 1.
void write_tensor(const PictureHandle& self, const Tensor& out, bool bypass_cache) {
  Picture& picture = *self.picture;
  const auto [shape, channels_last] = layout_of<float>(out);
  require(shape == Shape{picture.format().channels, picture.size().height, picture.size().width});
  const TensorFormat format = {DType::kFloat32, channels_last, bypass_cache};
  compute([&] { picture.write(out.data(), format, {ValueMap::Scale::kDivided, {}}); });
}

void scale_bytes(const Tensor& bytes, const Tensor& out, bool divides, bool bypass_cache) {
  const TensorLayout layout = layout_of<uint8_t>(bytes);
  require(layout_of<float>(out) == layout);
  const ValueMap values = {divides ? ValueMap::Scale::kDivided : ValueMap::Scale::kMultiplied, {}};
  compute([&] {
    TensorWriter writer(out.data(), {1, 1, static_cast<int>(layout.shape.elements())},
                        {DType::kFloat32, false, bypass_cache}, values);
    writer.write({{static_cast<const uint8_t*>(bytes.data()), 0}, 0, 0, 1});
  });
}

void normalize(const Tensor& values, const Tensor& out, const std::vector<float>& means,
               const std::vector<float>& deviations, bool bypass_cache) {
  const TensorLayout layout = layout_of<float>(values);
  const auto channels = static_cast<size_t>(layout.shape.channels);
  require(layout_of<float>(out) == layout && std::ranges::count(deviations, 0.F) == 0);
  for (const size_t count : {means.size(), deviations.size()}) {
    require(count == 1 || count == channels);
  }
  const size_t planes = layout.channels_last ? 1 : channels;
  const size_t size = values.size() / planes;
  const auto pattern = [&](const std::vector<float>& numbers, size_t plane) {
    std::array<float, 3> turns{};
    for (size_t i = 0; i < 3; ++i) turns[i] = numbers[(planes == 1 ? i : plane) % numbers.size()];
    return turns;
  };
  compute([&] {
    for (size_t plane = 0; plane < planes; ++plane) {
      normalize_floats({static_cast<const float*>(values.data()) + plane * size, size},
                       pattern(means, plane), pattern(deviations, plane),
                       static_cast<float*>(out.data()) + plane * size, bypass_cache);
    }
  });
}

void copy_to_planes(const Tensor& values, const Tensor& out, bool bypass_cache) {
  const TensorLayout layout = layout_of<float>(values);
  require(layout.channels_last && layout_of<float>(out) == TensorLayout{layout.shape, false});
  compute([&] {
    split_floats({static_cast<const float*>(values.data()), values.size()},
                 static_cast<float*>(out.data()), bypass_cache);
  });
}

void bind_geometry(nb::class_<PictureHandle>& type) {
  using Self = const PictureHandle&;
  type.def("cropped",
           [](Self self, int left, int top, int width, int height) {
             return handle_of(deferred::cropped(self.picture, {left, top, width, height}));
           })
      .def("resized",
           [](Self self, Sides size, int filter, PillowRule rule) {
             return handle_of(
                 deferred::resized(self.picture, size_from(size), filter_numbered(filter), rule));
           })
      .def("turned",
           [](Self self, int orientation) {
             return handle_of(deferred::turned(self.picture, orientation));
           })
      .def("warped",
           [](Self self, Sides size, const std::array<double, 6>& m, int filter, Colour fill) {
             const AffineMap map = {{m[0], m[1], m[2]}, {m[3], m[4], m[5]}};
             return handle_of(deferred::warped(
                 self.picture, {map, size_from(size), filter_numbered(filter), fill}));
           })
      .def("pasted", [](Self self, Self patch, int left, int top) {
        return handle_of(deferred::pasted(self.picture, patch.picture, left, top));
      });
}

void bind_values(nb::class_<PictureHandle>& type) {
  using Self = const PictureHandle&;
  type.def("with_channels",
           [](Self self, int count) {
             return handle_of(deferred::with_channels(self.picture, count));
           })
      .def("to_hsv", [](Self self) { return handle_of(deferred::to_hsv(self.picture)); })
      .def("from_hsv", [](Self self) { return handle_of(deferred::from_hsv(self.picture)); })
      .def("hue_shifted",
           [](Self self, uint8_t shift) {
             return handle_of(deferred::hue_shifted(self.picture, shift));
           })
      .def("channel",
           [](Self self, int number) {
             return handle_of(deferred::channel_of(self.picture, number));
           })
      .def("merged",
           [](Self self, Self second, Self third) {
             return handle_of(deferred::merged({self.picture, second.picture, third.picture}));
           })
      .def("looked_up",
           [](Self self, const std::vector<int>& entries) {
             return handle_of(deferred::looked_up(self.picture, entries));
           })
      .def("blended",
           [](Self self, Self other, double share) {
             return handle_of(
                 deferred::blended(self.picture, other.picture, static_cast<float>(share)));
           })
      .def("smoothed", [](Self self) { return handle_of(deferred::smoothed(self.picture)); })
      .def("box_blurred",
           [](Self self, Radii radii, int passes) {
             return handle_of(deferred::blurred(self.picture, BlurBox::of_radius(radii.first),
                                                BlurBox::of_radius(radii.second), passes));
           })
      .def("gaussian_blurred", [](Self self, Radii radii, int passes) {
        return handle_of(deferred::blurred(self.picture, BlurBox::of_deviation(radii.first, passes),
                                           BlurBox::of_deviation(radii.second, passes), passes));
      });
}

}  // namespace

nb::object wrap_picture(PictureMaker make) { return nb::cast(MakerHandle{std::move(make)}); }

void bind_pictures(nb::module_& module) {
  using Self = const PictureHandle&;
  nb::class_<PictureHandle> type(module, "Picture");
  type.def_static("of_bytes", of_bytes)
      .def_static("of_jpeg", of_jpeg, "file"_a, "cache"_a.none(), "decode"_a.none())
      .def_static("filled",
                  [](Sides size, int channels, Colour colour) {
                    return handle_of(deferred::filled(size_from(size), channels, colour));
                  })
      .def_prop_ro(
          "size",
          [](Self self) { return Sides(self.picture->size().width, self.picture->size().height); })
      .def_prop_ro("channels", [](Self self) { return self.picture->format().channels; })
      .def("histogram",
           [](Self self) {
             std::vector<uint32_t> counts;
             compute([&] { counts = deferred::histogram(*self.picture); });
             return counts;
           })
      .def("shed_inputs", [](Self self) { compute([&] { self.picture->shed_inputs(); }); })
      .def("packed_bytes", packed_bytes)
      .def("write_packed", write_packed, "out"_a.noconvert(), "reversed"_a)
      .def("write", write_tensor);
  bind_geometry(type);
  bind_values(type);
  nb::class_<MakerHandle>(module, "PictureMaker").def("make", [](const MakerHandle& self) {
    return PictureHandle{self.make()};
  });

  module.def("scale_bytes", scale_bytes);
  module.def("normalize", normalize);
  module.def("copy_to_planes", copy_to_planes);
  module.def("seconds_on_pixels", [] { return seconds_of(time_on_pixels); });
}

}  // namespace stoker

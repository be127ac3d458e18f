#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "stoker/image/decode.h"
#include "stoker/image/simd.h"
#include "stoker/image/tile_encoder.h"
#include "stoker/transform/crop.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "stoker/transform/to_tensor.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

// Native threads may outlive the interpreter, so Python holds a step, never the other way round.
struct Step {
  std::shared_ptr<const Transform> transform;
};

template <class T, class... Arguments>
Step make(Arguments... arguments) {
  return {std::make_shared<const T>(std::move(arguments)...)};
}

template <class T>
const T& as(const Step& step) {
  return dynamic_cast<const T&>(*step.transform);
}

ByteView view_of(const nb::bytes& bytes) { return as_bytes({bytes.c_str(), bytes.size()}); }

using Pixels = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

// The result, and whether it is a tensor (CHW) or an image (HWC).
nb::tuple run(const Compose& transform, const std::function<std::unique_ptr<Source>()>& open,
              uint64_t key) {
  Bytes values;
  Shape shape;
  TensorFormat format;
  without_gil([&] {
    Canvas canvas(open());
    transform.apply(canvas, Key(key));
    shape = canvas.shape();
    format = {.dtype = canvas.dtype(), .channels_last = !canvas.is_tensor()};
    values.reset(shape.elements() * size_of(format.dtype));
    canvas.write(values.data(), format);
  });
  std::vector<size_t> sides = {static_cast<size_t>(shape.height), static_cast<size_t>(shape.width)};
  sides.insert(format.channels_last ? sides.end() : sides.begin(), shape.channels);
  uint8_t* data = values.data();
  return nb::make_tuple(wrap_array(data, format.dtype, sides, owner_of(std::move(values))),
                        !format.channels_last);
}

nb::tuple run_on_pixels(const Compose& transform, const Pixels& pixels, uint64_t key) {
  check_pixel_count(pixels.shape(1), pixels.shape(0));
  const Size size = {static_cast<int>(pixels.shape(1)), static_cast<int>(pixels.shape(0))};
  const auto channels = static_cast<int>(pixels.shape(2));
  const uint8_t* data = pixels.data();
  return run(
      transform,
      [=] { return source_of(Image::from_interleaved(data, size, channels, channels), channels); },
      key);
}

void bind_values(nb::module_& module) {
  nb::enum_<Filter>(module, "Filter")
      .value("nearest", Filter::kNearest)
      .value("bilinear", Filter::kBilinear)
      .value("bicubic", Filter::kBicubic)
      .value("lanczos", Filter::kLanczos);
  nb::enum_<PaddingMode>(module, "PaddingMode")
      .value("constant", PaddingMode::kConstant)
      .value("edge", PaddingMode::kEdge)
      .value("reflect", PaddingMode::kReflect)
      .value("symmetric", PaddingMode::kSymmetric);
  nb::class_<Size>(module, "Size").def(nb::init<int, int>(), "width"_a, "height"_a);
  nb::class_<Padding>(module, "Padding")
      .def(nb::init<int, int, int, int, PaddingMode, std::vector<double>>());
}

void bind_steps(nb::module_& module) {
  using Range = RandomResizedCrop::Range;
  const auto sides = [](Box box) { return std::array{box.top, box.left, box.height, box.width}; };
  nb::class_<Step>(module, "Step")
      .def_static("resize", make<Resize, Size, Filter>)
      .def_static("resize_short_side", make<Resize, int, Filter, std::optional<int>>, "side"_a,
                  "filter"_a, "max_side"_a.none())
      .def_static("random_resized_crop", make<RandomResizedCrop, Size, Range, Range, Filter>)
      .def_static("center_crop", make<CenterCrop, Size>)
      .def_static("random_crop", make<RandomCrop, Size, Padding, bool>)
      .def_static("random_horizontal_flip", make<RandomHorizontalFlip, double>)
      .def_static("random_vertical_flip", make<RandomVerticalFlip, double>)
      .def_static("to_tensor", make<ToTensor>)
      .def_static("pil_to_tensor", make<PILToTensor>)
      .def_static("normalize", make<Normalize, std::vector<double>, std::vector<double>>)
      // The parameters that a step draws from a key, as torchvision's get_params orders them.
      .def("draw_resized_crop",
           [=](const Step& self, Size image, uint64_t key) {
             return sides(as<RandomResizedCrop>(self).draw(image, Key(key)));
           })
      .def("draw_crop", [=](const Step& self, Size padded, uint64_t key) {
        return sides(as<RandomCrop>(self).draw(padded, Key(key)));
      });
}

}  // namespace

void bind_transforms(nb::module_& module) {
  bind_values(module);
  bind_steps(module);
  nb::class_<Compose>(module, "Compose")
      .def("__init__",
           [](Compose* self, const std::vector<Step>& steps) {
             std::vector<std::shared_ptr<const Transform>> transforms;
             transforms.reserve(steps.size());
             for (const Step& step : steps) transforms.push_back(step.transform);
             new (self) Compose(transforms);
           })
      .def("run_on_pixels", run_on_pixels, "pixels"_a, "key"_a)
      .def(
          "run_on_file",
          [](const Compose& self, const nb::bytes& file, uint64_t key) {
            return run(self, [bytes = view_of(file)] { return open_image(bytes); }, key);
          },
          "file"_a, "key"_a);

  module.def("child_key",
             [](uint64_t key, uint64_t child) { return Key(key).child(child).bits(); });
  module.def("encode_tiles", [](const nb::bytes& file) -> std::optional<nb::bytes> {
    Bytes tiles;
    if (!encode_tiles(view_of(file), tiles)) return std::nullopt;
    return nb::bytes(tiles.data(), tiles.size());
  });
  module.def("simd_targets", simd_targets);
  module.def("simd_target", simd_target);
  module.def("set_simd_target", set_simd_target);
}

}  // namespace stoker

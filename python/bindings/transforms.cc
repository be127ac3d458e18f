#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "steps.h"
#include "stoker/image/decode.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/image/pillow.h"
#include "stoker/math/simd.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

using Pixels = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

nb::tuple run(const Compose& transform, const std::function<std::unique_ptr<Source>()>& open,
              uint64_t key) {
  Sample sample;
  without_gil([&] {
    Canvas canvas(open());
    transform.apply(canvas, Key(key));
    sample = Sample::of(canvas);
  });
  return wrap_sample(std::move(sample));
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

}  // namespace

void bind_transforms(nb::module_& module) {
  bind_steps(module);
  nb::enum_<PillowRule>(module, "PillowRule")
      .value("v11", PillowRule::k11)
      .value("v12", PillowRule::k12)
      .value("v13", PillowRule::k13);
  nb::class_<Compose>(module, "Compose")
      .def(
          "__init__",
          [](Compose* self, const std::vector<Step>& steps, PillowRule rule) {
            new (self) Compose(transforms_of(steps), rule);
          },
          "steps"_a, "rule"_a = kDefaultPillowRule)
      .def("run_on_pixels", run_on_pixels, "pixels"_a, "key"_a)
      .def(
          "run_on_file",
          [](const Compose& self, const nb::bytes& file, uint64_t key) {
            return run(self, [bytes = as_bytes(view_of(file))] { return open_image(bytes); }, key);
          },
          "file"_a, "key"_a);

  module.def("child_key",
             [](uint64_t key, uint64_t child) { return Key(key).child(child).bits(); });
  module.def("encode_tiles", [](const nb::bytes& file) -> std::optional<nb::bytes> {
    Bytes tiles;
    if (!encode_tiles(as_bytes(view_of(file)), tiles)) return std::nullopt;
    return nb::bytes(tiles.data(), tiles.size());
  });
  module.def(
      "configure_pillow",
      [](const nb::bytes& python, const nb::bytes& packages) {
        configure_pillow(
            {.python = std::string(view_of(python)), .packages = std::string(view_of(packages))});
      },
      "python"_a, "packages"_a);
  module.def("simd_targets", simd_targets);
  module.def("simd_target", simd_target);
  module.def("set_simd_target", set_simd_target);
}

}  // namespace stoker

// One thread's CPU time a sample, from packed pixels in memory to normalized floats in a batch. The
// cost of some steps is their row less the row "none".
//
//   stoker_augment_benchmarks [Google Benchmark's flags]
#include <benchmark/benchmark.h>

#include <algorithm>
#include <string>

#include "stoker/transform/affine.h"
#include "stoker/transform/auto_augment.h"
#include "stoker/transform/colour.h"
#include "stoker/transform/crop.h"
#include "stoker/transform/erase.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/to_tensor.h"

namespace stoker {
namespace {

using std::make_shared;

constexpr size_t kBatch = 128;

// Slopes with some noise, in less than the full range, so that no step finds a short cut.
Bytes draw_pixels(Size size) {
  Bytes pixels(size.area() * 3);
  Random random(Key(0));
  for (size_t i = 0; i < pixels.size(); ++i) pixels.data()[i] = 20 + i / 7 % 200 + random.below(8);
  return pixels;
}

void run(benchmark::State& state, Size size, const Compose& transform) {
  const Bytes pixels = draw_pixels(size);
  const size_t sample_bytes = pixels.size() * sizeof(float);
  Bytes batch(kBatch * sample_bytes);
  std::ranges::fill(batch.span(), 0);
  uint64_t sample = 0;
  while (state.KeepRunning()) {
    Canvas canvas(source_of(Image::from_interleaved(pixels.data(), size, 3, 3), 3));
    transform.apply(canvas, Key(sample));
    canvas.write(batch.data() + sample++ % kBatch * sample_bytes,
                 {.bypass_cache = size.width > 32});
  }
}

void add(const std::string& name, Steps on_image, const Steps& on_tensor = {}, int side = 224) {
  on_image.push_back(make_shared<ToTensor>());
  on_image.push_back(
      make_shared<Normalize>(std::vector{0.485, 0.456, 0.406}, std::vector{0.229, 0.224, 0.225}));
  on_image.push_back(make_shared<Compose>(on_tensor));
  benchmark::RegisterBenchmark(name.c_str(), run, Size{side, side}, Compose(on_image));
}

Steps only(Operation operation, Filter filter = Filter::kNearest) {
  return {make_shared<AutoAugment>(Policy{{{operation, 1, 3}}}, OperationOptions{filter})};
}

void add_all() {
  using enum Operation;
  add("none", {});
  for (const auto& [name, filter] : {std::pair{std::string("nearest"), Filter::kNearest},
                                     {"bilinear", Filter::kBilinear},
                                     {"bicubic", Filter::kBicubic}}) {
    add("rand_augment_and_erasing/" + name,
        {make_shared<RandAugment>(2, 9, 31, OperationOptions{filter})},
        {make_shared<RandomErasing>(0.25)});
    add("rotate/" + name, only(kRotate, filter));
    add("shear_x/" + name, only(kShearX, filter));
    add("shear_y/" + name, only(kShearY, filter));
  }
  add("translate", only(kTranslateX));
  add("brightness", only(kBrightness));
  add("saturation", only(kColor));
  add("contrast", only(kContrast));
  add("sharpness", only(kSharpness));
  add("autocontrast", only(kAutoContrast));
  add("equalize", only(kEqualize));
  add("hue", {make_shared<ColorJitter>(ColorJitter::Ranges{{{}, {}, {}, Range{-0.1, 0.1}}})});
  const auto blur = make_shared<GaussianBlur>(Size{23, 23});
  add("blur", {blur});
  add("erasing/zero", {}, {make_shared<RandomErasing>(1)});
  add("erasing/noise", {},
      {make_shared<RandomErasing>(1, Range{0.02, 0.33}, Range{0.3, 3.3}, std::nullopt)});

  const Range factors = {0.2, 1.8};
  const auto jitter =
      make_shared<ColorJitter>(ColorJitter::Ranges{factors, factors, factors, Range{-0.2, 0.2}});
  add("simclr", {make_shared<RandomApply>(Steps{jitter}, 0.8), make_shared<RandomGrayscale>(0.2),
                 make_shared<RandomApply>(Steps{blur}, 0.5)});

  const auto crop = make_shared<RandomCrop>(Size{32, 32}, Padding{4, 4, 4, 4});
  const auto flip = make_shared<RandomHorizontalFlip>();
  add("cifar/none", {}, {}, 32);
  add("cifar/crop_and_flip", {crop, flip}, {}, 32);
  add("cifar/auto_augment", {crop, flip, make_shared<AutoAugment>(cifar10_policy())}, {}, 32);
}

}  // namespace
}  // namespace stoker

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  stoker::add_all();
  benchmark::RunSpecifiedBenchmarks();
}

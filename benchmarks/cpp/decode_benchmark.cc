// One thread's CPU time an image, with files in memory and no loader: for profiling the kernels.
//
//   stoker_benchmarks FOLDER_OF_JPEGS [Google Benchmark's flags]
#include <benchmark/benchmark.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>

#include "stoker/image/decode.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "stoker/transform/to_tensor.h"

namespace stoker {
namespace {

constexpr size_t kBatch = 256;
constexpr Shape kShape = {3, 224, 224};

using Files = std::vector<Bytes>;

Files read_folder(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(folder), {});
  std::ranges::sort(paths);
  Files files;
  for (const auto& path : paths) {
    std::ifstream stream(path, std::ios::binary);
    files.emplace_back(as_bytes(std::string(std::istreambuf_iterator<char>(stream), {})));
  }
  return files;
}

Files as_tiles(const Files& files) {
  Files packed(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    if (!encode_tiles(files[i].view(), packed[i])) packed[i] = Bytes(files[i].view());
  }
  return packed;
}

struct Recipe {
  const Files* files;
  Filter filter = Filter::kBilinear;
  TensorFormat format = {};
  Range ratio = {3.0 / 4, 4.0 / 3};
};

// The argument is the release of Pillow to follow.
void train(benchmark::State& state, const Recipe& recipe) {
  auto [files, filter, format, ratio] = recipe;
  const Compose transform({std::make_shared<RandomResizedCrop>(Size{kShape.width, kShape.height},
                                                               Range{0.08, 1.0}, ratio, filter),
                           std::make_shared<RandomHorizontalFlip>(), std::make_shared<ToTensor>(),
                           std::make_shared<Normalize>(std::vector{0.485, 0.456, 0.406},
                                                       std::vector{0.229, 0.224, 0.225})},
                          static_cast<PillowRule>(state.range(0)));
  const size_t sample_bytes = kShape.elements() * size_of(format.dtype);
  Bytes batch(kBatch * sample_bytes);
  std::ranges::fill(batch.span(), 0);
  format.bypass_cache = true;
  uint64_t sample = 0;
  while (state.KeepRunning()) {
    Canvas canvas(open_image((*files)[sample % files->size()].view()));
    transform.apply(canvas, Key(sample));
    canvas.write(batch.data() + sample++ % kBatch * sample_bytes, format);
  }
}

void encode(benchmark::State& state, const Files* files) {
  Bytes tiles;
  size_t sample = 0;
  double before = 0;
  double after = 0;
  while (state.KeepRunning()) {
    const Bytes& file = (*files)[sample++ % files->size()];
    before += file.size();
    after += encode_tiles(file.view(), tiles) ? tiles.size() : file.size();
  }
  state.counters["size"] = after / before;
}

}  // namespace
}  // namespace stoker

int main(int argc, char** argv) try {
  using namespace stoker;
  benchmark::Initialize(&argc, argv);
  if (argc != 2) {
    std::cerr << "usage: stoker_benchmarks FOLDER_OF_JPEGS [--benchmark_filter=REGEX]\n";
    return 2;
  }
  const Files jpegs = read_folder(argv[1]);
  const Files tiles = as_tiles(jpegs);
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  const auto add = [](const char* name, const Recipe& recipe) {
    benchmark::RegisterBenchmark(name, train, recipe)->ArgName("pillow")->Arg(12)->Arg(13);
  };
  add("tiles/bilinear", {.files = &tiles});
  add("tiles/bicubic", {.files = &tiles, .filter = Filter::kBicubic});
  add("tiles/bfloat16_channels_last", {.files = &tiles, .format = {DType::kBFloat16, true}});
  // Pillow 13 filters most crops of this shape vertically first.
  add("tiles/tall_crops", {.files = &tiles, .ratio = {0.4, 0.5}});
  add("jpeg/bilinear", {.files = &jpegs});
  benchmark::RegisterBenchmark("encode", encode, &jpegs);
  benchmark::RunSpecifiedBenchmarks();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

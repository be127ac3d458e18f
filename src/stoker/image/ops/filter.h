// Pillow's resampling weights along one axis.
#pragma once

#include <cstdint>
#include <vector>

namespace stoker {

enum class Filter : uint8_t { kNearest, kBilinear, kBicubic, kLanczos, kBox };

// An output is the sum of inputs times weights, rounded at this many bits and clamped to a byte.
constexpr int kWeightBits = 22;

// The inputs that make one output. From one output to the next, neither end moves back.
struct Span {
  int first;
  int end;
};

struct Taps {
  std::vector<Span> spans;       // one for each output
  std::vector<int32_t> weights;  // those of each span in turn
};

// For scaling `from` samples to `to`. Equal sizes give a copy, whatever the filter.
Taps taps_for(Filter filter, int from, int to);

}  // namespace stoker

#pragma once

#include "stoker/image/warp.h"

namespace stoker {

// How often the kernel wants the source's edges repeated around it.
constexpr int kWarpMargin = 2;

struct WarpRow {
  int y;
  // The columns whose points lie inside the source.
  int begin;
  int end;
};

// Bilinear or bicubic, in Pillow's doubles. Leaves anything in the row's other columns. Each plane
// of `padded` has fewer than 2^31 bytes.
void interpolate_row(const Image& padded, const Warp& how, WarpRow row, Image& result);

}  // namespace stoker

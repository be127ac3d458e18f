// The formats that the core leaves to Pillow: BMP, GIF, TIFF, PNM and AVIF. Pillow runs in helper
// processes, so it needs no GIL, serves the command too, and cannot take the trainer down.
//
// A helper starts when a thread needs one and none is idle, and ends with this process. Any thread
// may call these functions, also in a forked child, which starts helpers of its own.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/image/image.h"

namespace stoker {

struct PillowOptions {
  // The interpreter. If empty: $STOKER_PILLOW_PYTHON, or else the first of python3 and python on
  // PATH that has Pillow.
  std::string python = {};
  // The folder that holds the package PIL. If given, Python runs none of its start-up hooks.
  std::string packages = {};
  // The time that Pillow gets for one file, plus a second for each megabyte. It is ample for the
  // largest image that is allowed, since a file that runs out of time counts as bad.
  std::chrono::milliseconds patience = std::chrono::minutes(2);
};

// Sets the options for all later files, and ends the helpers that are idle.
void configure_pillow(PillowOptions options);

// The interpreters that a helper process may run in, in the order in which to try them.
std::vector<std::string> helper_interpreters();

// Whether the file has one of the formats that Pillow decodes for Stoker.
bool is_left_to_pillow(ByteView file);

// The first frame as convert("RGB") gives it, in one channel if it is grey. Throws ImageError, also
// if Pillow crashes or hangs on the file, and DecoderError.
Image decode_with_pillow(ByteView file);

// The orientation, 1 to 8, that ImageOps.exif_transpose would find. Throws as decode_with_pillow().
int orientation_by_pillow(ByteView file);

}  // namespace stoker

// The quick way to an ordinary JPEG's pixels: Stoker's Huffman decoder, then the tile kernels.
#pragma once

#include "stoker/image/jpeg/jpeg_reader.h"
#include "stoker/image/source.h"

namespace stoker {

struct ScanProgress {
  int next_row;  // the first that the sink has not had
  bool is_done;
};

// Like Source::read(). The reader has read the header and no more, and is left so. Stops at the
// first irregularity, and at once for a progressive file; the caller gives the rest to libjpeg.
ScanProgress read_scan(const JpegReader& reader, Box box, bool checks_whole_file, BandSink& sink);

}  // namespace stoker

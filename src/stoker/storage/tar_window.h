#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/base/bytes.h"
#include "stoker/storage/read_only_file_system.h"

namespace stoker {

// A buffer for a walk through a tar's headers. If latency is high it is quicker to read everything
// in large pieces, and if bandwidth is low, to hop from header to header. The window times both
// ways and mostly takes the quicker. For one thread.
class TarWindow {
 public:
  // `file` must outlive the window.
  explicit TarWindow(const ReadableFile& file) : file_(file) {}

  // Valid until the next call. Shorter than `size` only at the file's end.
  ByteView view(uint64_t offset, size_t size);

 private:
  // The recent past of one way to read.
  struct Pace {
    double seconds = 0;
    double bytes = 0;  // of the archive, read or skipped
  };

  size_t next_request_size(uint64_t offset);

  const ReadableFile& file_;
  Bytes buffer_;
  uint64_t start_ = 0;  // of the buffer in the file
  bool reaches_end_ = false;

  Pace hopping_;
  Pace streaming_;
  bool streams_ = false;
  double last_seconds_ = 0;
  uint64_t requests_ = 0;
  uint64_t next_trial_ = 4;
};

}  // namespace stoker

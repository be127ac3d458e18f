#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "stoker/dataset/pack/encode_sample.h"
#include "stoker/os/thread.h"

namespace stoker {

// Turns a source's samples into shard members, and hands them out in the order of the requests.
// Some of its threads wait for storage and others compute. It works ahead by a bounded number of
// bytes. One thread calls it.
class PackEncoder {
 public:
  // Starts fewer threads and readers if the system cannot spare as many.
  PackEncoder(std::shared_ptr<const PackSource> source, const PackEncoding& encoding, int threads,
              int readers);
  PackEncoder(const PackEncoder&) = delete;
  PackEncoder& operator=(const PackEncoder&) = delete;
  // Abandons threads that do not end in a moment.
  ~PackEncoder();

  // Queues `count` samples from `first`. With `stamps_only` only their stamps are wanted: the
  // members may be empty, and an image is read only if its store has no versions.
  void request(uint64_t first, uint64_t count, bool stamps_only);

  // Nothing if the next sample is not ready in that time. Throws a thread's error that is not about
  // one file, such as a lack of memory.
  std::optional<EncodedSample> next(std::chrono::milliseconds patience);

 private:
  class Work;

  std::shared_ptr<Work> work_;
  ThreadGroup threads_;
};

}  // namespace stoker

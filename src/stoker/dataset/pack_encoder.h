#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/dataset/image_store.h"
#include "stoker/dataset/pack_index.h"

namespace stoker {

struct EncodedSample {
  std::string problem;  // for a bad file, a sentence that names it; the other fields are then void
  Bytes member;
  PackEntry entry;  // all but the offset
  uint64_t source_size = 0;
};

// Turns a store's images into shard members on threads of its own, and hands them out in order. It
// works ahead by a bounded number of bytes. One thread calls it.
class PackEncoder {
 public:
  // `store` must outlive the encoder.
  PackEncoder(const ImageStore& store, bool keep_original, int threads);
  PackEncoder(const PackEncoder&) = delete;
  PackEncoder& operator=(const PackEncoder&) = delete;
  // Waits for the images in hand.
  ~PackEncoder();

  // Nothing if the next sample is not ready in that time. Throws a worker's error that is not about
  // one file, such as a lack of memory.
  std::optional<EncodedSample> next(std::chrono::milliseconds patience);

 private:
  void work();
  std::optional<uint64_t> claim();
  void stop();

  const ImageStore& store_;
  const bool keep_original_;
  std::vector<std::thread> workers_;

  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_next_;
  std::map<uint64_t, EncodedSample> ready_;  // guarded by mutex_
  uint64_t ready_bytes_ = 0;                 // guarded by mutex_
  uint64_t claimed_ = 0;                     // guarded by mutex_
  uint64_t delivered_ = 0;                   // guarded by mutex_
  std::exception_ptr failure_;               // guarded by mutex_
  bool stopping_ = false;                    // guarded by mutex_
};

}  // namespace stoker

#pragma once

#include <cstdint>
#include <optional>

#include "stoker/base/bytes.h"

namespace stoker {

// A second base class of a SampleStore whose main field a cache may keep. The cache files a sample
// under its key and its version. A version is a number that is equal in all processes, and changes
// whenever the stored bytes do. Any thread may call any method. Getting a version may block, and
// throws as SampleStore::read() does.
class Cacheable {
 public:
  // Identifies the place where the sample lies. In the cache, a later sample from the same place
  // replaces it.
  virtual uint64_t key(uint64_t index) const = 0;

  // The version as of now, with no image bytes read. Nothing if the image is gone, or has no
  // version that can be trusted.
  virtual std::optional<uint64_t> version(uint64_t index) const = 0;

  // Whether version() takes a request to a server for each image. May block.
  virtual bool versions_are_remote() const { return false; }
  // Like SampleStore::read(). Returns the version of what it read, or nothing if that must not be
  // cached.
  virtual std::optional<uint64_t> read_version(uint64_t index, Bytes& out) const = 0;

 protected:
  ~Cacheable() = default;
};

}  // namespace stoker

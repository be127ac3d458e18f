#pragma once

#include <memory>
#include <string>

#include "stoker/base/error.h"
#include "stoker/storage/sample_cache.h"

namespace stoker {

// Python's _core.OpenCache.
struct CacheHandle {
  std::shared_ptr<SampleCache> cache;
  uint64_t device = 0;
};

// The warning for a cache folder that cannot be opened.
std::string cannot_cache(const IoError& error, const std::string& folder);

}  // namespace stoker

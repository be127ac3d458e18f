#pragma once

#include <string>
#include <vector>

#include "stoker/dataset/open_images.h"

namespace stoker {

// The part of open_images() that opens tars and tables, given their absolute paths. It indexes each
// one that has no up-to-date index in the cache.
OpenedImages open_shards(const std::vector<std::string>& paths, const OpenOptions& options,
                         FileSystem& files);

}  // namespace stoker

#pragma once

#include <string>
#include <vector>

#include "stoker/dataset/open_images.h"

namespace stoker {

// open_images() for the absolute paths of tars. Indexes those that have no current kept index.
OpenedImages open_tars(const std::vector<std::string>& paths, const OpenOptions& options,
                       FileSystem& files);

}  // namespace stoker

#pragma once

#include <vector>

namespace stoker {

// For a forked process, which shares the offset of each open file with its parent and siblings.
// Gives each regular file that is open for reading alone an offset of its own, at the same place.
// Writers may count on a shared offset, so a file that is open for writing too gets one only if
// `writable` has its descriptor. A file that cannot be opened again stays as it is.
void unshare_file_offsets(const std::vector<int>& writable);

}  // namespace stoker

#pragma once

#include <vector>

namespace stoker {

// Call this in a forked process, which shares the offset of each open file with its parent and
// siblings. It gives each regular file that is open only for reading an offset of its own, at the
// same position. Writers may count on a shared offset, so a file that is also open for writing gets
// one only if `writable` lists its descriptor. A file that cannot be opened again stays as it is.
void unshare_file_offsets(const std::vector<int>& writable);

}  // namespace stoker

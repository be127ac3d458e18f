#pragma once

#include <cstdint>
#include <string_view>

namespace stoker {

// The most that the index of one dataset may take: 16 GiB, some 250 million of ImageNet's paths.
constexpr uint64_t kMaxIndexBytes = uint64_t{16} << 30;

// Throws DataError if the index of what lies at `path` is over the limit.
void check_index_size(std::string_view path, uint64_t bytes);

}  // namespace stoker

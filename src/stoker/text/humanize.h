// Numbers and lists as people read them. A measurement gets no more digits than it deserves.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// "0.25", "3.1", "47", "12,300".
std::string about(double number);
// 0.618 is "62%".
std::string percent(double share);
// "45 µs", "3.1 ms", "12 s".
std::string about_seconds(double seconds);
// "110 kB", "1.3 GB": decimal, as links and disks are sold.
std::string about_bytes(double bytes);

// "1 class", "2 classes". Without `many`, the plural adds an s.
std::string counted(uint64_t count, std::string_view one, std::string_view many = {});
// "a, b and c". A long list ends in "and 9 more".
std::string listed(const std::vector<std::string>& items);

// `part` divided by `whole`, or 0 unless `whole` is positive.
inline double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace stoker

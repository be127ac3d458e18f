// Measured numbers as people read them: no more digits than a measurement deserves.
#pragma once

#include <string>

namespace stoker {

// "0.25", "3.1", "47", "12,300".
std::string about(double number);
// 0.618 is "62%".
std::string percent(double share);
// "45 µs", "3.1 ms", "12 s".
std::string about_seconds(double seconds);
// "110 kB", "1.3 GB": decimal, as links and disks are sold.
std::string about_bytes(double bytes);

// 0 where there is no `whole`.
inline double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace stoker

// Paths that the system gives a meaning to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// All of a file that the kernel makes up as it is read, and that so has no size. Empty on failure.
std::string read_kernel_file(const std::string& path);

// The entries of `folder` whose names are numbers, such as processes or descriptors. Empty on
// failure.
std::vector<int> numbered_entries(const std::string& folder);

// Whether `path` is under /dev or /proc, where a file may be a stream that can be read only once.
bool names_a_stream(std::string_view path);

// Where programs keep their caches, relative to the user's home.
std::string_view caches_in_home();

}  // namespace stoker

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage/file_system.h"

namespace stoker {

// The absolute paths that a shell would make of the pattern. {000..099} and {a,b} give paths in
// that order, whether they exist or not; *, ? and [] give those that exist, sorted. Throws
// UsageError if the latter match nothing or there are over a million paths, and IoError.
std::vector<std::string> expand_pattern(ReadOnlyFileSystem& files, std::string_view pattern);

// Like expand_pattern(), but a path that exists or is no pattern stands for itself. It is the
// first step of opening a dataset, so it calls begin_opening() (url_files.h).
std::vector<std::string> paths_named_by(ReadOnlyFileSystem& files, const std::string& path);

}  // namespace stoker

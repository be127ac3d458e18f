#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/store/labels.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// The names in a UTF-8 file that has one on each line. Blanks around a name and blank lines do not
// count. A name may stand in double quotes, as in CSV, which keep its blanks. Throws IoError,
// DataError for a file over the limit, and UsageError for one that is no such list.
std::vector<std::string> read_class_file(ReadOnlyFileSystem& files, const std::string& path);

// Returns a warning that names the classes that no label uses, if there are any. A title line in a
// class file would pass for such a class, and shift all labels.
std::optional<std::string> warning_on_unused_classes(const std::vector<std::string>& classes,
                                                     const Labels& labels);

}  // namespace stoker

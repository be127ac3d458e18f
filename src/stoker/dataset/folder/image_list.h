#pragma once

#include <memory>

#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/store/name_table.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// A store of any files, in the given order. Relative paths are taken from the working directory as
// it is now. The store's root is the deepest folder that all paths share. Touches no file. Throws
// UsageError for an empty path. `files` must outlive the store.
std::shared_ptr<const FileStore> make_image_list(const NameTable& paths,
                                                 ReadOnlyFileSystem& files = system_files());

}  // namespace stoker

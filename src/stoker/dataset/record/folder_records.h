// Files of one stem as the fields of a sample. The order and the grouping decide users' batches:
// they never change (docs/reference/records.md).
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "stoker/dataset/record/record_table.h"
#include "stoker/dataset/store/name_table.h"
#include "stoker/storage/read_only_file_system.h"

namespace stoker {

struct FolderRecords {
  std::shared_ptr<const RecordTable> table;
  NameTable left_out;    // files that belong to no sample
  bool is_flat = false;  // whether it has images, and all lie in the root itself
};

// Lists the absolute folder `root` and all folders in it. If there is any image, only stems with an
// image are samples. `poll` is called often, and may throw to cancel. Throws IoError and DataError.
// `files` must outlive the table.
FolderRecords list_records(const std::string& root, ReadOnlyFileSystem& files,
                           const std::function<void()>& poll);

}  // namespace stoker

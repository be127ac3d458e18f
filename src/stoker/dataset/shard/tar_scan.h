// How a tar's members become rows. The order decides users' batches: it never changes
// (docs/reference/datasets.md).
#pragma once

#include <functional>
#include <string>

#include "stoker/dataset/shard/shard_index.h"
#include "stoker/storage/read_only_file_system.h"

namespace stoker {

// `on_member` is called often, and may throw anything but a DataError to cancel. Throws IoError.
ShardScan scan_tar(const ReadableFile& file, const std::string& path, const FieldChoice& choice,
                   const std::function<void()>& on_member);

}  // namespace stoker

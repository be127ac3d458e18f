// A pack's shards are tars, but read as such they would pass for a whole dataset, without the
// pack's checksums, classes and orientations, and with no word on its being lossy.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/shard/shard_table.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// The folder of the pack, if the absolute paths `tars` are all its shards in order. Nothing if none
// of them lies in a pack. Throws UsageError for other choices of a pack's shards, DataError if the
// pack is unfinished or damaged, and IoError.
std::optional<std::string> pack_of_shards(const std::vector<std::string>& tars,
                                          ReadOnlyFileSystem& files);

// Throws DataError if `stoker pack` has written one of the tars, going by its name, its members'
// names and its first header. Also throws IoError.
void refuse_shards_without_manifest(const std::vector<IndexedShard>& tars,
                                    ReadOnlyFileSystem& files);

// Whether the file is a pack's manifest or index. Other programs use those names too.
bool is_file_of_pack(ReadOnlyFileSystem& files, const std::string& path);

}  // namespace stoker

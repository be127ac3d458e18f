#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset/record/record_table.h"
#include "stoker/dataset/shard/shard_index.h"
#include "stoker/storage/file_system.h"

namespace stoker {

struct IndexedShard {
  std::string path;  // absolute
  FileStamp stamp;   // settled before it was indexed
  ShardIndex index;
  // What was given to encode_shard_index(), and the checksum_in() the result.
  uint64_t index_stamp = 0;
  uint64_t checksum = 0;
  std::string cells = {};  // the path of a table's file of cells; empty for a tar
};

// The rows of tars and tables, read in place, one shard after another. `choice` is what they were
// indexed with, and `files` must outlive the result. Throws DataError as FieldNumbers does.
//
// A tar that changes is indexed again, and reading it is an IoError unless it has the same samples
// in the same places. Gzip tars are quick only when read roughly in order, and a result that has
// one must not cross a fork.
std::shared_ptr<const RecordTable> make_shard_table(std::vector<IndexedShard> shards,
                                                    const FieldChoice& choice,
                                                    ReadOnlyFileSystem& files);

}  // namespace stoker

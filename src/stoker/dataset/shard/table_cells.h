// Parquet and Arrow files as shards. A value that the file holds verbatim is read in place, as a
// tar's member is. All others are decoded once, into a local file of cells (docs/formats/cache.md).
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset/shard/shard_index.h"
#include "stoker/dataset/shard/table_helper.h"
#include "stoker/storage/file_system.h"

namespace stoker {

bool is_named_as_table(std::string_view path);

// Whether the file of cells was made from the table that has this stamp.
bool cells_fit(const ReadableFile& cells, const FileStamp& table);

// Any thread may call it. Its helper processes end with it.
class TableScanner {
 public:
  // `files` must outlive it.
  explicit TableScanner(FileSystem& files) : files_(files) {}

  // Makes the file `cells`, unless it fits the table already. `poll` may throw anything but a
  // DataError to cancel. Throws IoError, and UsageError without pyarrow.
  ShardScan scan(const ReadableFile& table, const std::string& path, const std::string& cells,
                 const FieldChoice& choice, const std::function<void()>& poll);

 private:
  std::optional<MemberList> kept_members(const std::string& cells, const FileStamp& table);
  MemberList write_cells(const ReadableFile& table, const std::string& path, WritableFile& cells,
                         const std::function<void()>& poll);

  FileSystem& files_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<TableHelper>> idle_;  // guarded by mutex_
};

}  // namespace stoker

#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "stoker/dataset/shard/shard_table.h"
#include "stoker/dataset/shard/table_cells.h"

namespace stoker {

// Indexes tars and tables, and caches the index of each sound one in a small file. A process that
// wants a shard that another is indexing waits for it, within a limit. Any thread may call it.
class ShardIndexer {
 public:
  enum class IfBusy : uint8_t { kSkip, kWait };

  struct Result {
    bool is_done = false;
    IndexedShard shard;
    std::vector<std::string> problems;
    bool was_kept = false;
  };

  // `cache` is as index_folder() takes it. `files` must outlive the indexer.
  ShardIndexer(FileSystem& files, const std::string& cache, FieldChoice choice, bool takes_gzip);

  // Throws IoError, and UsageError for a compressed tar that is not taken. What goes wrong with the
  // kept index only costs time.
  Result index(const std::string& path, IfBusy if_busy, const std::atomic<bool>& cancelled) const;

 private:
  std::string cells_of(const std::string& table) const;
  bool load(const std::string& kept, IndexedShard& shard) const;
  std::unique_ptr<FileLock> try_claim(const std::string& kept) const;
  void keep(const std::string& kept, ByteView encoded, const Result& result) const;
  ShardScan scan(IndexedShard& shard, const std::atomic<bool>& cancelled) const;
  void check_compression(const std::string& path, bool is_gzip) const;

  FileSystem& files_;
  std::string folder_;  // empty if nothing can be kept
  FieldChoice choice_;
  bool takes_gzip_;
  mutable TableScanner tables_;
};

}  // namespace stoker

#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "stoker/dataset/tar/tar_samples.h"
#include "stoker/dataset/tar/tar_store.h"

namespace stoker {

// Indexes tars, and caches the index of each sound tar in a small file. A process that wants a tar
// that another is indexing waits for it, within a limit. Any thread may call it.
class TarIndexer {
 public:
  enum class IfBusy : uint8_t { kSkip, kWait };

  struct Result {
    bool is_done = false;
    IndexedTar tar;
    std::vector<std::string> problems;
  };

  // `cache` is as index_folder() takes it. `files` must outlive the indexer.
  TarIndexer(FileSystem& files, const std::string& cache, TarFields fields, bool takes_gzip);

  // Throws IoError, and UsageError for a compressed tar that is not taken. What goes wrong with the
  // kept file only costs time.
  Result index(const std::string& path, IfBusy if_busy, const std::atomic<bool>& cancelled) const;

 private:
  bool load(const std::string& kept, uint64_t stamp, IndexedTar& tar) const;
  std::unique_ptr<FileLock> try_claim(const std::string& kept) const;
  void keep(const std::string& kept, uint64_t stamp, const Result& result) const;
  void scan(Result& result, const std::atomic<bool>& cancelled) const;
  void check_compression(const IndexedTar& tar) const;

  FileSystem& files_;
  std::string folder_;  // empty if nothing can be kept
  TarFields fields_;
  bool takes_gzip_;
};

}  // namespace stoker

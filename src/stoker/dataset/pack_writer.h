#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/dataset/image_store.h"
#include "stoker/dataset/labels.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// The work done so far, or in all.
struct PackReport {
  uint64_t samples = 0;  // bad files included
  uint64_t as_tiles = 0;
  uint64_t bad_files = 0;
  uint64_t shards = 0;
  uint64_t source_bytes = 0;
  uint64_t pack_bytes = 0;
};

struct PackOptions {
  // Stores every file as it is, for other readers of WebDataset shards.
  bool keep_original = false;
  // A count, not a size, so that a sample's shard is known before anything is encoded. The default
  // gives shards of about 600 MB for ImageNet.
  uint64_t shard_samples = 4096;
  // 0 for one on each CPU that the process may use. The pack does not depend on it.
  int threads = 0;

  // Both run on the calling thread, and may throw to cancel.
  // Called after each sample, and ten times a second while one is awaited.
  std::function<void(const PackReport&)> on_progress;
  // Called for each bad file, in order, with a printable sentence that names it.
  std::function<void(const std::string&)> on_bad_file;
};

// Some images could not be read or decoded. All were tried.
class BadFilesError : public DataError {
 public:
  using DataError::DataError;
};

// Writes the pack into the folder `path`: all of it, or on any exception nothing. `classes` is
// empty, or names what the labels index. Throws BadFilesError, whose message lists the files unless
// on_bad_file has had them; UsageError, also as check_pack_destination() does; and IoError.
PackReport write_pack(const ImageStore& store, const Labels& labels,
                      const std::vector<std::string>& classes, const std::string& path,
                      const PackOptions& options = {}, FileSystem& files = system_files());

}  // namespace stoker

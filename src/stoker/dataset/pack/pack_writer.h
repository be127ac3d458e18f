#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/dataset/pack/pack_receipt.h"
#include "stoker/dataset/pack/pack_share.h"
#include "stoker/dataset/pack/pack_source.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// The work done so far, or in all, by every rank and run.
struct PackReport : PackCounters {
  uint64_t shards = 0;
  uint64_t packed_here = 0;      // samples that this call encoded
  uint64_t resumed = 0;          // samples of an earlier run that this call checked and kept
  uint64_t outdated_shards = 0;  // of an earlier run, dropped as sources or options had changed
  int shrunk_to = 0;             // at the end: the short side of a lossy pack's images, else 0
  // Set if another rank or an earlier run completed the pack. The counts may then fall short.
  bool found_whole = false;
  std::vector<std::string> problems;  // at the end: a sentence for each bad file, in order
  std::string fields;                 // a printable list of those that the pack keeps, if any
};

struct PackOptions {
  PackEncoding encoding;
  PackContents contents;
  // The short side that the source was itself shrunk to, or 0. The manifest passes it on.
  int source_short_side = 0;
  // The samples in each shard. It is a count and not a size, so that a sample's shard is known
  // before anything is encoded. The default gives shards of about 600 MB for ImageNet.
  uint64_t shard_samples = 4096;
  // Bad content becomes a marked entry, and no error. A file that cannot be read stays an error.
  bool keep_bad = false;

  // The options from here on do not change the pack's bytes. `threads` is the number of encoding
  // threads, or 0 for one on each CPU that the process may use.
  int threads = 0;
  // Reads in flight. The default reaches 4,000 files a second at 15 ms for each.
  int readers = 64;
  PackShare share;
  // The least time that a rank waits for another rank that is alive but finishes nothing, before it
  // takes over that rank's work.
  std::chrono::milliseconds patience = std::chrono::minutes(1);

  // Both run on the calling thread, and may throw to cancel.
  // Called after each sample, and ten times a second while one is awaited.
  std::function<void(const PackReport&)> on_progress;
  // Called for each bad file of this rank's shards, with a printable sentence that names it.
  std::function<void(const std::string&)> on_bad_file;
};

// Some images could not be read or decoded. All were tried.
class BadFilesError : public DataError {
 public:
  using DataError::DataError;
};

// Writes the pack into the folder `path`, and returns once it is whole, on every rank. After an
// exception or a kill, the next call goes on from the finished shards. `classes` is empty, or names
// what the labels index. Throws BadFilesError, whose message lists the files unless on_bad_file has
// had them; UsageError, also as check_pack_destination() does; and IoError. After an exception, a
// thread that is stuck in a read still holds the store.
PackReport write_pack(std::shared_ptr<const SampleStore> store, const Labels& labels,
                      const std::vector<std::string>& classes, const std::string& path,
                      const PackOptions& options = {}, FileSystem& files = system_files());

}  // namespace stoker

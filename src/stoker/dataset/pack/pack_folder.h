#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/dataset/pack/pack_receipt.h"
#include "stoker/dataset/pack/pack_share.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// Throws UsageError unless a pack may be written at `path`: it is missing, an empty folder, or
// holds what an interrupted packing left. A rank of several also accepts a whole pack, since the
// others may have been quick. Changes nothing.
void check_pack_destination(const std::string& path, const PackShare& share = {},
                            FileSystem& files = system_files());

// Throws UsageError if `path` lies within the folder `source`.
void check_outside_source(const std::string& path, const std::string& source);

// One rank's access to the folder of a pack that is being written. Until commit(), all files lie in
// a subfolder, and each appears there by a rename. A shard's file name holds its plan: a hash of
// the options and of its samples' paths and labels. So two ranks that write the same shard do no
// harm, and locks only save time. For one thread; any method may throw IoError.
class PackFolder {
 public:
  // Throws as check_pack_destination() does, also if another process has this rank there.
  PackFolder(FileSystem& files, const std::string& path, const PackShare& share,
             std::vector<uint64_t> plans);
  PackFolder(const PackFolder&) = delete;
  PackFolder& operator=(const PackFolder&) = delete;
  // Leaves finished shards for the next run. Where there are none, it leaves nothing.
  ~PackFolder();

  // A number that differs from run to run and from rank to rank.
  uint64_t signature() const { return signature_; }
  bool is_whole() const;

  // The shards that have a receipt.
  std::vector<uint64_t> finished_shards() const;
  // Removes what runs with other plans or more ranks left, and returns how many shards that was.
  uint64_t remove_outdated();

  // Claims the work on a shard, or the commit. Null if another rank has claimed it.
  std::unique_ptr<FileLock> try_claim(uint64_t shard);
  std::unique_ptr<FileLock> try_claim_commit();

  // Nothing if the shard's receipt is missing or damaged, or if the shard is.
  std::optional<PackReceipt> read_receipt(uint64_t shard) const;
  void write_receipt(uint64_t shard, const PackReceipt& receipt);
  void remove_shard(uint64_t shard, const FileRecord& record);

  // A draft is the shard that this rank is writing. It has one at a time.
  std::unique_ptr<WritableFile> create_draft();
  void keep_draft_as(uint64_t shard, const FileRecord& record);

  // Turns the folder into a finished pack, in one last step. Fills in the manifest's record of the
  // index.
  void commit(const PackIndex& index, PackManifest& manifest);

 private:
  std::string in_work(std::string_view name) const;
  std::string stem_of(uint64_t shard) const;
  std::string receipt_of(uint64_t shard) const;
  std::string tar_of(uint64_t shard, const FileRecord& record) const;
  bool holds(const std::string& path, const FileRecord& record) const;
  void remove_if_there(const std::string& path);
  void remove_work();

  FileSystem& files_;
  const std::string path_;
  const std::string work_;
  const PackShare share_;
  const std::vector<uint64_t> plans_;
  const uint64_t signature_;
  const std::string draft_;
  bool created_ = false;
  std::unique_ptr<FileLock> lock_;
};

}  // namespace stoker

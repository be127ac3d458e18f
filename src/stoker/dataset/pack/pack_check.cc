#include "stoker/dataset/pack/pack_check.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/os/jobs.h"
#include "stoker/storage/out_of_resources.h"
#include "stoker/storage/path.h"

namespace stoker {
namespace {

constexpr int kCheckingThreads = 8;
constexpr size_t kRequestBytes = size_t{4} << 20;

void check_shard(ReadOnlyFileSystem& files, const FileRecord& record, BadShard& shard,
                 const std::atomic<bool>& cancelled) {
  try {
    const std::unique_ptr<ReadableFile> file = files.open(shard.path);
    check_size(shard.path, file->size(), record);
    Hasher hasher;
    Bytes piece(kRequestBytes);
    for (uint64_t offset = 0; offset < record.size && !cancelled; offset += kRequestBytes) {
      hasher.add(piece.view().first(file->read(offset, piece.span())));
    }
    if (hasher.finish() != record.checksum) {
      shard.problem = damaged_pack(shard.path, "its checksum is wrong").what();
    }
  } catch (const Error& error) {
    const auto* refusal = dynamic_cast<const IoError*>(&error);
    if (refusal != nullptr && is_out_of_resources(*refusal)) throw;
    shard.problem = error.what();
    shard.is_lost = true;
  }
}

}  // namespace

std::vector<BadShard> check_pack_shards(
    const std::string& path, const std::function<void(uint64_t done, uint64_t shards)>& on_progress,
    ReadOnlyFileSystem& files) {
  const std::string folder = absolute_path(path);
  const PackManifest manifest = read_manifest(files, join_path(folder, kManifestName));
  const auto shards = std::make_shared<std::vector<BadShard>>();
  for (uint64_t number = 0; number < manifest.shards.size(); ++number) {
    const uint64_t first = number * manifest.shard_samples;
    shards->push_back({join_path(folder, shard_name(number)), "", false, first,
                       std::min(manifest.shard_samples, manifest.samples - first)});
  }
  run_jobs(
      shards->size(), kCheckingThreads,
      [shards, records = manifest.shards, &files](uint64_t number, const std::atomic<bool>& stop) {
        check_shard(files, records[number], (*shards)[number], stop);
      },
      [&](uint64_t done) {
        if (on_progress) on_progress(done, manifest.shards.size());
      });
  std::erase_if(*shards, [](const BadShard& shard) { return shard.problem.empty(); });
  return std::move(*shards);
}

}  // namespace stoker

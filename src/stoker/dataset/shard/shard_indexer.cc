#include "stoker/dataset/shard/shard_indexer.h"

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <thread>
#include <utility>

#include "stoker/base/clock.h"
#include "stoker/base/hash.h"
#include "stoker/dataset/shard/tar_scan.h"
#include "stoker/dataset/store/index_limit.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/gzip_file.h"
#include "stoker/storage/path.h"
#include "stoker/storage/stamp.h"
#include "stoker/storage/tar_format.h"
#include "stoker/storage/tar_reader.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// For a process that holds a claim and does nothing, such as a stopped one.
constexpr std::chrono::minutes kPatience(2);

std::string claim_of(const std::string& kept) { return kept + ".claim"; }

// The program that undoes it, or nothing.
std::string_view other_compression(std::string_view start) {
  if (start.starts_with("BZh")) return "bunzip2";
  if (start.starts_with("\xfd"
                        "7zXZ"))
    return "unxz";
  if (start.starts_with("\x28\xb5\x2f\xfd")) return "unzstd";
  return "";
}

}  // namespace

ShardIndexer::ShardIndexer(FileSystem& files, const std::string& cache, FieldChoice choice,
                           bool takes_gzip)
    : files_(files),
      folder_(index_folder(files, cache)),
      choice_(std::move(choice)),
      takes_gzip_(takes_gzip),
      tables_(files) {}

ShardIndexer::Result ShardIndexer::index(const std::string& path, IfBusy if_busy,
                                         const std::atomic<bool>& cancelled) const {
  Result result;
  IndexedShard& shard = result.shard;
  shard.path = path;
  shard.stamp = files_.current_status(path).stamp;
  if (is_named_as_table(path)) shard.cells = cells_of(path);
  const std::string subject =
      fmt::format("{1}{0}{2}{0}{3}{0}{4}{0}{5}{0}{6}", '\0', path, choice_.image, choice_.label,
                  choice_.has_labels, static_cast<int>(choice_.use), choice_.keeps_label_types);
  const uint64_t name = hash64(as_bytes(subject));
  const std::string kept = join_path(folder_, fmt::format("{:016x}.tar-index", name));
  shard.index_stamp = name ^ hash_of(shard.stamp);

  std::unique_ptr<FileLock> claim;
  const Clock::time_point began = Clock::now();
  // After the claim is won it looks once more: the last holder may just have finished.
  while (!folder_.empty()) {
    result.is_done = result.was_kept = load(kept, shard);
    if (result.is_done) return result;
    if (claim || Clock::now() - began > kPatience) break;
    claim = try_claim(kept);
    if (claim) continue;
    if (if_busy == IfBusy::kSkip || cancelled) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  ShardScan found = scan(shard, cancelled);
  shard.index = std::move(found.index);
  shard.index_stamp = name ^ hash_of(shard.stamp);
  result.problems = std::move(found.problems);
  const Bytes encoded = encode_shard_index(shard.index, shard.index_stamp);
  shard.checksum = checksum_in(encoded.view());
  if (!folder_.empty()) keep(kept, encoded.view(), result);
  result.is_done = true;
  return result;
}

std::string ShardIndexer::cells_of(const std::string& table) const {
  if (folder_.empty()) {
    throw UsageError(fmt::format(
        "Reading {} needs a folder for its index, and none can be made. Name one on a local disk "
        "with cache= or STOKER_CACHE.",
        printable(table)));
  }
  return join_path(folder_, fmt::format("{:016x}.cells", hash64(as_bytes(table))));
}

bool ShardIndexer::load(const std::string& kept, IndexedShard& shard) const {
  Bytes bytes;
  try {
    read_file(files_, kept, kMaxIndexBytes, bytes);
    if (!shard.cells.empty() && !cells_fit(*files_.open(shard.cells), shard.stamp)) return false;
  } catch (const Error&) {
    return false;
  }
  std::optional<ShardIndex> index = parse_shard_index(bytes.view(), shard.index_stamp);
  if (!index) return false;
  shard.index = std::move(*index);
  shard.checksum = checksum_in(bytes.view());
  check_compression(shard.path, shard.index.is_gzip);
  return true;
}

std::unique_ptr<FileLock> ShardIndexer::try_claim(const std::string& kept) const {
  try {
    return files_.try_lock(claim_of(kept));
  } catch (const IoError&) {
    return std::make_unique<FileLock>();
  }
}

void ShardIndexer::keep(const std::string& kept, ByteView encoded, const Result& result) const {
  try {
    if (result.problems.empty()) replace_file(files_, kept, std::array{encoded});
    files_.remove(claim_of(kept));
  } catch (const IoError&) {
    return;
  }
}

ShardScan ShardIndexer::scan(IndexedShard& shard, const std::atomic<bool>& cancelled) const {
  std::unique_ptr<ReadableFile> file = files_.open(shard.path);
  shard.stamp = file->stamp();
  wait_until_settled(shard.stamp);
  const auto poll = [&cancelled] {
    if (cancelled) throw Error("Indexing was cancelled.");
  };
  if (!shard.cells.empty()) return tables_.scan(*file, shard.path, shard.cells, choice_, poll);

  Bytes start(kTarBlock);
  start.resize(file->read(0, start.span()));
  const bool is_gzip = starts_as_gzip(start.view());
  check_compression(shard.path, is_gzip);
  if (const std::string_view program = other_compression(as_text(start.view()));
      !program.empty() && !is_tar_header(start.view())) {
    throw UsageError(
        fmt::format("{} is compressed in a way that Stoker does not read. Run `{}` on it.",
                    printable(shard.path), program));
  }
  if (is_gzip) file = unzipped(std::move(file), shard.path);
  ShardScan found = scan_tar(*file, shard.path, choice_, poll);
  found.index.is_gzip = is_gzip;
  return found;
}

void ShardIndexer::check_compression(const std::string& path, bool is_gzip) const {
  if (!is_gzip || takes_gzip_) return;
  throw UsageError(fmt::format(
      "{} is compressed with gzip, so its samples cannot be read in any order. Make a pack of the "
      "shards with `stoker pack`, or unzip them with `gunzip`.",
      printable(path)));
}

}  // namespace stoker

#include "stoker/dataset/tar/tar_indexer.h"

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <thread>
#include <utility>

#include "stoker/base/clock.h"
#include "stoker/base/hash.h"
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

TarIndexer::TarIndexer(FileSystem& files, const std::string& cache, TarFields fields,
                       bool takes_gzip)
    : files_(files),
      folder_(index_folder(files, cache)),
      fields_(std::move(fields)),
      takes_gzip_(takes_gzip) {}

TarIndexer::Result TarIndexer::index(const std::string& path, IfBusy if_busy,
                                     const std::atomic<bool>& cancelled) const {
  Result result;
  result.tar.path = path;
  result.tar.stamp = files_.current_status(path).stamp;
  const std::string subject = fmt::format("{1}{0}{2}{0}{3}{0}{4}", '\0', path, fields_.image,
                                          fields_.label, fields_.has_labels);
  const uint64_t name = hash64(as_bytes(subject));
  const std::string kept = join_path(folder_, fmt::format("{:016x}.tar-index", name));
  const auto stamp = [&] { return name ^ hash_of(result.tar.stamp); };

  std::unique_ptr<FileLock> claim;
  const Clock::time_point began = Clock::now();
  // After the claim is won it looks once more: the last holder may just have finished.
  while (!folder_.empty()) {
    result.is_done = load(kept, stamp(), result.tar);
    if (result.is_done) return result;
    if (claim || Clock::now() - began > kPatience) break;
    claim = try_claim(kept);
    if (claim) continue;
    if (if_busy == IfBusy::kSkip || cancelled) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  scan(result, cancelled);
  if (!folder_.empty()) keep(kept, stamp(), result);
  result.is_done = true;
  return result;
}

bool TarIndexer::load(const std::string& kept, uint64_t stamp, IndexedTar& tar) const {
  Bytes bytes;
  try {
    read_file(files_, kept, kMaxIndexBytes, bytes);
  } catch (const Error&) {
    return false;
  }
  std::optional<TarIndex> index = parse_tar_index(bytes.view(), stamp);
  if (!index) return false;
  tar.index = std::move(*index);
  tar.checksum = checksum_of(tar.index);
  check_compression(tar);
  return true;
}

std::unique_ptr<FileLock> TarIndexer::try_claim(const std::string& kept) const {
  try {
    return files_.try_lock(claim_of(kept));
  } catch (const IoError&) {
    return std::make_unique<FileLock>();
  }
}

void TarIndexer::keep(const std::string& kept, uint64_t stamp, const Result& result) const {
  try {
    if (result.problems.empty()) {
      const Bytes bytes = encode_tar_index(result.tar.index, stamp);
      replace_file(files_, kept, std::array{bytes.view()});
    }
    files_.remove(claim_of(kept));
  } catch (const IoError&) {
    return;
  }
}

void TarIndexer::scan(Result& result, const std::atomic<bool>& cancelled) const {
  IndexedTar& tar = result.tar;
  std::unique_ptr<ReadableFile> file = files_.open(tar.path);
  tar.stamp = file->stamp();
  wait_until_settled(tar.stamp);

  Bytes start(kTarBlock);
  start.resize(file->read(0, start.span()));
  const bool is_gzip = starts_as_gzip(start.view());
  tar.index.is_gzip = is_gzip;
  check_compression(tar);
  if (const std::string_view program = other_compression(as_text(start.view()));
      !program.empty() && !is_tar_header(start.view())) {
    throw UsageError(
        fmt::format("{} is compressed in a way that Stoker does not read. Run `{}` on it.",
                    printable(tar.path), program));
  }
  if (is_gzip) file = unzipped(std::move(file), tar.path);

  TarScan scan = scan_tar(*file, tar.path, fields_, [&cancelled] {
    if (cancelled) throw Error("Indexing was cancelled.");
  });
  tar.index = std::move(scan.index);
  tar.index.is_gzip = is_gzip;
  tar.index.entries.shrink_to_fit();
  tar.index.names.shrink_to_fit();
  tar.checksum = checksum_of(tar.index);
  result.problems = std::move(scan.problems);
}

void TarIndexer::check_compression(const IndexedTar& tar) const {
  if (!tar.index.is_gzip || takes_gzip_) return;
  throw UsageError(fmt::format(
      "{} is compressed with gzip, so its samples cannot be read in any order. Make a pack of the "
      "shards with `stoker pack`, or unzip them with `gunzip`.",
      printable(tar.path)));
}

}  // namespace stoker

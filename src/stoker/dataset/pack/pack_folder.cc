#include "stoker/dataset/pack/pack_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <random>
#include <set>
#include <utility>

#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/storage/path.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr std::string_view kReceiptEnding = ".receipt";
constexpr std::string_view kDraftStart = "draft-";
constexpr uint64_t kMaxReceiptBytes = uint64_t{1} << 36;

bool is_moved_in_by_commit(std::string_view name) {
  return is_shard_name(name) || name == kIndexName || name == kManifestName;
}

// What a folder can hold that its owner calls empty.
bool is_harmless_leftover(std::string_view name) {
  return name == ".DS_Store" || name == "lost+found";
}

std::optional<uint64_t> leading_number(std::string_view text) {
  return integer_in<uint64_t>(text.substr(0, text.find_first_not_of("0123456789")));
}

uint64_t random_number() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

void check_pack_destination(const std::string& path, const PackShare& share, FileSystem& files) {
  check_writable(path);
  const FileKind kind = files.status(path).kind;
  if (kind == FileKind::kMissing) return;
  if (kind != FileKind::kFolder) {
    throw UsageError(fmt::format(
        "{} exists and is not a folder. Choose another place for the pack.", printable(path)));
  }
  const std::vector<FolderEntry> entries = files.list(path);
  const auto holds = [&](std::string_view name) {
    return files.status(join_path(path, name)).kind != FileKind::kMissing;
  };
  // In this order, one of the two is true all through another rank's commit.
  const bool unfinished = holds(kUnfinishedName);
  if (!unfinished && holds(kManifestName) && holds(kIndexName)) {
    if (share.is_split()) return;
    throw UsageError(fmt::format("{} holds a pack already. Remove it, or choose another folder.",
                                 printable(path)));
  }
  // Without the marker, files that are named like ours are another's.
  for (const FolderEntry& entry : entries) {
    if (is_harmless_leftover(entry.name) || entry.name == kUnfinishedName) continue;
    if (unfinished && is_moved_in_by_commit(entry.name)) continue;
    throw UsageError(fmt::format("{} is not empty: it holds {}. Choose a new or empty folder.",
                                 printable(path), printable(entry.name)));
  }
}

void check_outside_source(const std::string& path, const std::string& source) {
  if (!lies_within(system_files(), path, source)) return;
  throw UsageError(fmt::format(
      "{} lies within the source, {}, and would become a part of it. Choose a place outside.",
      printable(path), printable(source)));
}

PackFolder::PackFolder(FileSystem& files, const std::string& path, const PackShare& share,
                       std::vector<uint64_t> plans)
    : files_(files),
      path_(absolute_path(path)),
      work_(join_path(path_, kUnfinishedName)),
      share_(share),
      plans_(std::move(plans)),
      signature_(random_number()),
      draft_(in_work(fmt::format("{}{}-{:016x}", kDraftStart, share.rank, signature_))) {
  check_pack_destination(path_, share_, files_);
  if (is_whole()) return;
  created_ = files_.status(path_).kind == FileKind::kMissing;
  try {
    files_.create_folder(work_);
    lock_ = files_.try_lock(in_work(fmt::format("rank-{}.lock", share_.rank)));
    if (!lock_) {
      throw UsageError(
          fmt::format("Another `stoker pack` is writing {}. Wait for it, or choose another folder.",
                      printable(path_)));
    }
    const std::string own_drafts = fmt::format("{}{}-", kDraftStart, share_.rank);
    for (const FolderEntry& entry : files_.list(work_)) {
      if (entry.name.starts_with(own_drafts)) remove_if_there(in_work(entry.name));
    }
  } catch (const IoError&) {
    if (!is_whole()) throw;  // else another rank has just removed the subfolder
  }
}

PackFolder::~PackFolder() {
  try {
    remove_if_there(draft_);
    if (is_whole()) {
      remove_work();
    } else if (!share_.is_split() && finished_shards().empty() && files_.list(path_).size() == 1) {
      remove_work();
      if (created_) files_.remove(path_);
    }
  } catch (const std::exception&) {
    // Whatever stays is a whole pack or known to be unfinished. The last rank to leave tidies up.
    return;
  }
}

bool PackFolder::is_whole() const {
  return files_.status(join_path(path_, kManifestName)).kind != FileKind::kMissing;
}

std::vector<uint64_t> PackFolder::finished_shards() const {
  std::vector<uint64_t> shards;
  for (const FolderEntry& entry : files_.list(work_)) {
    const uint64_t shard = leading_number(entry.name).value_or(plans_.size());
    if (shard < plans_.size() && entry.name == stem_of(shard).append(kReceiptEnding)) {
      shards.push_back(shard);
    }
  }
  return shards;
}

uint64_t PackFolder::remove_outdated() {
  // A commit that was cut short has moved shards out. They must not outlive their receipts.
  const std::vector<FolderEntry> moved = files_.list(path_);
  std::set<std::string> current;
  for (const uint64_t shard : finished_shards()) current.insert(shard_name(shard));
  if (is_whole()) return 0;
  for (const FolderEntry& entry : moved) {
    if (is_shard_name(entry.name) && !current.contains(entry.name)) {
      remove_if_there(join_path(path_, entry.name));
    }
  }

  uint64_t removed = 0;
  for (const FolderEntry& entry : files_.list(work_)) {
    const std::string_view name = entry.name;
    const std::optional<uint64_t> shard = leading_number(name);
    const bool is_outdated =
        name.starts_with(kDraftStart)
            ? std::cmp_greater_equal(leading_number(name.substr(kDraftStart.size())).value_or(0),
                                     share_.world_size)
            : shard && (*shard >= plans_.size() || !name.starts_with(stem_of(*shard)));
    if (!is_outdated) continue;
    remove_if_there(in_work(name));
    removed += name.ends_with(kReceiptEnding) ? 1 : 0;
  }
  return removed;
}

std::unique_ptr<FileLock> PackFolder::try_claim(uint64_t shard) {
  if (!share_.is_split()) return std::make_unique<FileLock>();
  return files_.try_lock(in_work(stem_of(shard) + ".lock"));
}

std::unique_ptr<FileLock> PackFolder::try_claim_commit() {
  return files_.try_lock(in_work("commit.lock"));
}

std::optional<PackReceipt> PackFolder::read_receipt(uint64_t shard) const {
  Bytes bytes;
  try {
    read_file(files_, receipt_of(shard), kMaxReceiptBytes, bytes);
  } catch (const IoError& error) {
    if (error.error_number() != ENOENT) throw;
  }
  std::optional<PackReceipt> receipt = parse_receipt(bytes.view());
  if (receipt && !holds(tar_of(shard, receipt->shard), receipt->shard) &&
      !holds(join_path(path_, shard_name(shard)), receipt->shard)) {
    return std::nullopt;
  }
  return receipt;
}

void PackFolder::write_receipt(uint64_t shard, const PackReceipt& receipt) {
  write_file(files_, draft_, encode_receipt(receipt).view());
  files_.rename(draft_, receipt_of(shard));
}

void PackFolder::remove_shard(uint64_t shard, const FileRecord& record) {
  remove_if_there(receipt_of(shard));
  remove_if_there(tar_of(shard, record));
}

std::unique_ptr<WritableFile> PackFolder::create_draft() { return files_.create(draft_); }

void PackFolder::keep_draft_as(uint64_t shard, const FileRecord& record) {
  files_.rename(draft_, tar_of(shard, record));
}

void PackFolder::commit(const PackIndex& index, PackManifest& manifest) {
  remove_outdated();
  // What needs space comes first, so that a full disk leaves the shards where they are.
  manifest.index = write_index(files_, draft_, index);
  files_.rename(draft_, join_path(path_, kIndexName));
  write_file(files_, draft_, as_bytes(encode_manifest(manifest)));
  for (uint64_t shard = 0; shard < plans_.size(); ++shard) {
    const std::string place = join_path(path_, shard_name(shard));
    try {
      files_.rename(tar_of(shard, manifest.shards[shard]), place);
    } catch (const IoError& error) {
      if (error.error_number() != ENOENT || !holds(place, manifest.shards[shard])) throw;
    }
  }
  files_.sync_folder(path_);
  files_.rename(draft_, join_path(path_, kManifestName));
  files_.sync_folder(path_);
}

std::string PackFolder::in_work(std::string_view name) const { return join_path(work_, name); }

std::string PackFolder::stem_of(uint64_t shard) const {
  return fmt::format("{:06}-{:016x}", shard, plans_[shard]);
}

std::string PackFolder::receipt_of(uint64_t shard) const {
  return in_work(stem_of(shard).append(kReceiptEnding));
}

// Not .tar, which a search for shards would find.
std::string PackFolder::tar_of(uint64_t shard, const FileRecord& record) const {
  return in_work(fmt::format("{}-{:016x}.shard", stem_of(shard), record.checksum));
}

bool PackFolder::holds(const std::string& path, const FileRecord& record) const {
  const FileStatus status = files_.status(path);
  return status.kind == FileKind::kFile && status.stamp.size == record.size;
}

void PackFolder::remove_if_there(const std::string& path) {
  try {
    files_.remove(path);
  } catch (const IoError& error) {
    if (error.error_number() != ENOENT) throw;
  }
}

void PackFolder::remove_work() {
  // NFS would keep an open file under another name.
  lock_.reset();
  for (const FolderEntry& entry : files_.list(work_)) remove_if_there(in_work(entry.name));
  remove_if_there(work_);
}

}  // namespace stoker

#include "stoker/dataset/pack/pack_reader.h"

#include <fmt/format.h>

#include <atomic>
#include <set>
#include <string_view>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/dataset/store/cacheable.h"
#include "stoker/storage/indexed_files.h"
#include "stoker/storage/path.h"
#include "stoker/storage/stamp.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

std::vector<IndexedFiles::File> shards_in(const std::string& folder, size_t count) {
  std::vector<IndexedFiles::File> shards(count);
  for (size_t i = 0; i < count; ++i) shards[i].path = join_path(folder, shard_name(i));
  return shards;
}

class PackStore final : public SampleStore, public ShardFiles, public Cacheable {
 public:
  // `manifest_stamp` is from before the manifest was read.
  PackStore(ReadOnlyFileSystem& files, std::string folder, const PackManifest& manifest,
            const FileStamp& manifest_stamp, std::vector<PackEntry> entries, NameTable paths)
      : folder_(std::move(folder)),
        shard_samples_(manifest.shard_samples),
        index_checksum_(manifest.index.checksum),
        manifest_version_(hash_of(manifest_stamp)),
        entries_(std::move(entries)),
        paths_(std::move(paths)),
        shards_(files, shards_in(folder_, manifest.shards.size()),
                [this, &files, records = manifest.shards](size_t number, const ReadableFile& file) {
                  if (!is_same_pack(files)) return false;
                  // Anything else that is wrong with it is damage, which the checksums find.
                  check_size(shards_.path(number), file.size(), records[number]);
                  return true;
                }) {}

  uint64_t size() const override { return entries_.size(); }

  std::string relative_path(uint64_t index) const override { return std::string(paths_[index]); }

  std::string name(uint64_t index) const override {
    return printable(fmt::format("{} in {}", paths_[index], shards_.path(shard_of(index))));
  }

  void begin_pass() const override { shards_.begin_pass(); }

  void read(uint64_t index, Field /*field*/, Bytes& out) const override {
    const PackEntry& entry = entries_[index];
    out.reset(entry.size);
    if (shards_.read(shard_of(index), entry.offset, out.span()) != entry.size) {
      throw damaged(index, "it is cut short before the end of");
    }
  }

  bool reads_are_cheap() const override { return shards_.all_stay_open(); }

  std::optional<Extent> extent(uint64_t index, Field /*field*/) const override {
    return Extent{this, shard_of(index), entries_[index].offset, entries_[index].size};
  }

  size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const override {
    return shards_.read(shard, offset, out);
  }

  // Joined datasets may have the same paths, and a pack made anew should leave no entry behind.
  uint64_t key(uint64_t index) const override {
    return hash64(as_bytes(fmt::format("{}:{}", folder_, index)));
  }

  std::optional<uint64_t> version(uint64_t index) const override {
    shards_.version(shard_of(index));  // throws if the pack has been made anew
    return version_of(entries_[index]);
  }

  std::optional<uint64_t> read_version(uint64_t index, Bytes& out) const override {
    read(index, kMainField, out);
    return version_of(entries_[index]);
  }

  Content content(uint64_t index, Field /*field*/, ByteView bytes) const override {
    const PackEntry& entry = entries_[index];
    if (hash64(bytes) != entry.checksum) {
      throw damaged(index, "the checksum is wrong for");
    }
    if ((entry.flags & kBadSample) != 0) {
      throw DataError(fmt::format(
          "{} was bad when it was packed: it {}.\nPass on_error=\"replace\", or mend the source "
          "and pack it anew.",
          name(index), printable(as_text(bytes).substr(0, 400))));
    }
    const bool is_raw = entry.kind == EntryKind::kPixels;
    return {.bytes = bytes,
            .encoding = is_raw ? Content::Encoding::kRawFile : Content::Encoding::kFile,
            .orientation = entry.orientation};
  }

  std::string repair_hint(uint64_t /*index*/) const override {
    return "Make the pack anew with `stoker pack`.";
  }

 private:
  uint64_t shard_of(uint64_t index) const { return index / shard_samples_; }

  // A cache keeps the orientation too.
  static uint64_t version_of(const PackEntry& entry) { return entry.checksum + entry.orientation; }

  // Whether the folder's manifest still names the index that was read.
  bool is_same_pack(ReadOnlyFileSystem& files) const {
    const std::string path = join_path(folder_, kManifestName);
    const FileStatus status = files.current_status(path);
    if (hash_of(status.stamp) == manifest_version_) return true;
    try {
      if (status.kind != FileKind::kFile) return false;
      if (read_manifest(files, path).index.checksum != index_checksum_) return false;
    } catch (const DataError&) {
      return false;
    }
    manifest_version_ = hash_of(status.stamp);
    return true;
  }

  DataError damaged(uint64_t index, std::string_view cause) const {
    return damaged_pack(shards_.path(shard_of(index)),
                        fmt::format("{} sample {} ({}, at byte {})", cause, index,
                                    printable(paths_[index]), entries_[index].offset));
  }

  std::string folder_;
  uint64_t shard_samples_;
  uint64_t index_checksum_;
  mutable std::atomic<uint64_t> manifest_version_;
  std::vector<PackEntry> entries_;
  NameTable paths_;
  IndexedFiles shards_;
};

using Names = std::set<std::string, std::less<>>;

Names names_in_pack(ReadOnlyFileSystem& files, const std::string& folder) {
  if (files.status(folder).kind == FileKind::kFile) {
    throw UsageError(fmt::format("{} is a file, but a pack is the folder that `stoker pack` wrote.",
                                 printable(folder)));
  }
  Names names;
  for (FolderEntry& entry : files.list(folder)) names.insert(std::move(entry.name));
  if (names.contains(kManifestName)) return names;
  if (names.contains(kUnfinishedName)) throw unfinished_pack(folder);
  if (names.contains(kIndexName)) return names;
  throw UsageError(fmt::format(
      "{} is not a pack: it has no {}. Make one from a folder of images with `stoker pack`, or "
      "read such a folder with ImageFolder.",
      printable(folder), kManifestName));
}

}  // namespace

Pack open_pack(const std::string& path, ReadOnlyFileSystem& files, bool needs_all_shards) {
  const std::string folder = absolute_path(path);
  // One listing finds an incomplete copy now, not hours into an epoch.
  const Names names = names_in_pack(files, folder);
  const auto require = [&](std::string_view name) {
    std::string file = join_path(folder, name);
    if (names.contains(name)) return file;
    throw DataError(fmt::format(
        "{} is missing.\nCopy the whole pack again, or make it anew with `stoker pack`.",
        printable(file)));
  };

  const FileStamp stamp = files.current_status(require(kManifestName)).stamp;
  PackManifest manifest = read_manifest(files, require(kManifestName));
  for (size_t i = 0; needs_all_shards && i < manifest.shards.size(); ++i) require(shard_name(i));
  PackIndex index = read_index(files, require(kIndexName), manifest);

  auto store = std::make_shared<const PackStore>(files, folder, manifest, stamp,
                                                 std::move(index.entries), std::move(index.paths));
  return {folder,
          std::move(store),
          std::move(index.labels),
          std::move(manifest.classes),
          manifest.identity,
          manifest.shrunk_to};
}

}  // namespace stoker

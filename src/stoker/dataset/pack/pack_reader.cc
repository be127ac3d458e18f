#include "stoker/dataset/pack/pack_reader.h"

#include <fmt/format.h>

#include <atomic>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/dataset/record/record_store.h"
#include "stoker/os/parallel.h"
#include "stoker/storage/indexed_files.h"
#include "stoker/storage/path.h"
#include "stoker/storage/stamp.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr size_t kQuestionsAtOnce = 32;

std::vector<IndexedFiles::File> shards_in(const std::string& folder, size_t count) {
  std::vector<IndexedFiles::File> shards(count);
  for (size_t i = 0; i < count; ++i) shards[i].path = join_path(folder, shard_name(i));
  return shards;
}

class PackTable final : public RecordTable, public ShardFiles {
 public:
  // `manifest_stamp` is from before the manifest was read.
  PackTable(ReadOnlyFileSystem& files, std::string folder, const PackManifest& manifest,
            const FileStamp& manifest_stamp, std::vector<PackEntry> entries, NameTable paths)
      : folder_(std::move(folder)),
        shard_samples_(manifest.shard_samples),
        index_checksum_(manifest.index.checksum),
        manifest_version_(hash_of(manifest_stamp)),
        fields_(manifest.fields.empty() ? Fields{{"img", FieldType::kImage}} : manifest.fields),
        entries_(std::move(entries)),
        paths_(std::move(paths)),
        shards_(files, shards_in(folder_, manifest.shards.size()),
                [this, &files, records = manifest.shards](size_t number, const ReadableFile& file) {
                  if (!is_same_pack(files)) return false;
                  // Anything else that is wrong with it is damage, which the checksums find.
                  check_size(shards_.path(number), file.size(), records[number]);
                  return true;
                }) {
    if (manifest.fields.empty()) return;
    starts_.reserve(paths_.size() + 1);
    for (uint32_t number = 0; number < entries_.size(); ++number) {
      if (entries_[number].begins_sample()) starts_.push_back(number);
    }
    starts_.push_back(static_cast<uint32_t>(entries_.size()));
  }

  uint64_t size() const override { return paths_.size(); }
  const Fields& fields() const override { return fields_; }
  bool has_own_fields() const override { return !starts_.empty(); }
  std::string key(uint64_t row) const override { return std::string(paths_[row]); }

  void members(uint64_t row, Members& out) const override {
    out.clear();
    const uint64_t end = starts_.empty() ? row + 1 : starts_[row + 1];
    for (uint64_t number = starts_.empty() ? row : starts_[row]; number < end; ++number) {
      const PackEntry& entry = entries_[number];
      if (entry.kind == EntryKind::kNothing) continue;
      out.push_back({entry.field(), number, {this, shard_of(row), entry.offset, entry.size}});
    }
  }

  std::string path(uint64_t row, const Member& member) const override {
    return has_own_fields() ? RecordTable::path(row, member) : key(row);
  }

  std::string name(uint64_t row, const Member* member) const override {
    return printable(fmt::format("{} in {}", member != nullptr ? path(row, *member) : key(row),
                                 shards_.path(shard_of(row))));
  }

  std::string repair_hint(uint64_t /*row*/) const override {
    return "Make the pack anew with `stoker pack`.";
  }

  void begin_pass() const override { shards_.begin_pass(); }
  bool reads_are_cheap() const override { return shards_.all_stay_open(); }

  void read(uint64_t row, const Member& member, Bytes& out) const override {
    const PackEntry& entry = entries_[member.number];
    out.reset(entry.size);
    if (!out.empty() && shards_.read(shard_of(row), entry.offset, out.span()) != entry.size) {
      throw damaged(row, member, "it is cut short before the end of");
    }
  }

  size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const override {
    return shards_.read(shard, offset, out);
  }

  Content content(uint64_t row, const Member& member, ByteView bytes) const override {
    const PackEntry& entry = entries_[member.number];
    if (hash64(bytes) != entry.checksum) throw damaged(row, member, "the checksum is wrong for");
    if ((entry.flags & kBadSample) != 0) {
      throw DataError(fmt::format(
          "{} was bad when it was packed: it {}.\nPass on_error=\"replace\", or mend the source "
          "and pack it anew.",
          name(row, &member), printable(as_text(bytes).substr(0, 400))));
    }
    const bool is_raw = entry.kind == EntryKind::kPixels;
    return {.bytes = bytes,
            .encoding = is_raw ? Content::Encoding::kRawFile : Content::Encoding::kFile,
            .orientation = entry.orientation};
  }

  // Joined datasets may have the same paths, and a pack made anew should leave no entry behind.
  uint64_t cache_key(uint64_t row) const override {
    return hash64(as_bytes(fmt::format("{}:{}", folder_, row)));
  }

  std::optional<uint64_t> version(uint64_t row, const Member& member) const override {
    shards_.version(shard_of(row));  // throws if the pack has been made anew
    return version_of(entries_[member.number]);
  }

  std::optional<uint64_t> read_version(uint64_t row, const Member& member,
                                       Bytes& out) const override {
    read(row, member, out);
    return version_of(entries_[member.number]);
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

  DataError damaged(uint64_t row, const Member& member, std::string_view cause) const {
    return damaged_pack(shards_.path(shard_of(row)),
                        fmt::format("{} sample {} ({}, at byte {})", cause, row,
                                    printable(path(row, member)), entries_[member.number].offset));
  }

  std::string folder_;
  uint64_t shard_samples_;
  uint64_t index_checksum_;
  mutable std::atomic<uint64_t> manifest_version_;
  Fields fields_;
  std::vector<PackEntry> entries_;
  // With fields: where the entries of each sample begin, and where the last sample's end.
  std::vector<uint32_t> starts_;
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
  // One listing finds an incomplete copy now, not hours into an epoch. Where a server gives none,
  // it is asked about each file.
  std::optional<Names> names;
  if (!has_no_listing(files, folder)) names = names_in_pack(files, folder);
  const auto require = [&](std::string_view name) {
    std::string file = join_path(folder, name);
    if (names ? names->contains(name) : files.status(file).kind == FileKind::kFile) return file;
    throw DataError(fmt::format(
        "{} is missing.\nCopy the whole pack again, or make it anew with `stoker pack`.",
        printable(file)));
  };

  const FileStamp stamp = files.current_status(require(kManifestName)).stamp;
  PackManifest manifest = read_manifest(files, require(kManifestName));
  for_each_in_parallel(needs_all_shards ? manifest.shards.size() : 0, names ? 1 : kQuestionsAtOnce,
                       [&](size_t number) { require(shard_name(number)); });
  PackIndex index = read_index(files, require(kIndexName), manifest);

  const auto table = std::make_shared<const PackTable>(
      files, folder, manifest, stamp, std::move(index.entries), std::move(index.paths));
  const RecordStore::Selection images = {.image = FieldRanks::for_any_image(table->fields())};
  return {folder,
          table,
          table->has_own_fields() ? nullptr : std::make_shared<const RecordStore>(table, images),
          std::move(index.labels),
          std::move(manifest.classes),
          manifest.identity,
          manifest.shrunk_to,
          std::move(manifest.image_field),
          std::move(manifest.label_field),
          manifest.has_label_table};
}

}  // namespace stoker

#include "stoker/dataset/shard/shard_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/record/field_numbers.h"
#include "stoker/dataset/shard/table_cells.h"
#include "stoker/dataset/shard/tar_scan.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/gzip_file.h"
#include "stoker/storage/indexed_files.h"
#include "stoker/storage/open_files.h"
#include "stoker/storage/path.h"
#include "stoker/storage/stamp.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr size_t kMostOpenGzipTars = 4;

using Shards = std::vector<IndexedShard>;

std::vector<IndexedFiles::File> files_of(const Shards& shards) {
  std::vector<IndexedFiles::File> files;
  files.reserve(shards.size());
  for (const IndexedShard& shard : shards) files.push_back({shard.path, hash_of(shard.stamp)});
  return files;
}

// A new owner or mode changes a stamp just as new content can, so only a tar's members can tell.
// Reading a table again would take too long.
bool has_same_samples(const IndexedShard& shard, const ReadableFile& file,
                      const FieldChoice& choice) {
  if (shard.index.is_gzip || file.size() != shard.stamp.size) return false;
  if (!shard.cells.empty()) {
    return file.stamp().modified == shard.stamp.modified && file.stamp().inode == shard.stamp.inode;
  }
  wait_until_settled(file.stamp());
  const ShardScan scan = scan_tar(file, shard.path, choice, [] {});
  return scan.problems.empty() &&
         checksum_in(encode_shard_index(scan.index, shard.index_stamp).view()) == shard.checksum;
}

class ShardTable final : public RecordTable, public ShardFiles {
 public:
  ShardTable(Shards shards, const FieldChoice& choice, ReadOnlyFileSystem& files)
      : shards_(std::move(shards)),
        file_system_(files),
        files_(files, files_of(shards_),
               [this, choice](size_t number, const ReadableFile& file) {
                 return has_same_samples(shards_[number], file, choice);
               }),
        cells_(shards_.size()) {
    for (IndexedShard& shard : shards_) {
      MemberList& list = shard.index.members;
      starts_.push_back(starts_.back() + list.size());
      std::vector<uint16_t>& own = field_numbers_.emplace_back();
      for (const FieldInfo& field : std::exchange(list.field_infos, {})) {
        own.push_back(numbers_.add(field, printable(shard.path)));
      }
      shard.index.samples = {};
    }
    // So that the user may delete the cache under a running job.
    for (size_t number = 0; number < shards_.size() && cells_.all_fit(); ++number) {
      if (!shards_[number].cells.empty() && shards_[number].index.members.size() > 0) {
        read_cells(number, 0, {});
      }
    }
  }

  uint64_t size() const override { return starts_.back(); }
  const Fields& fields() const override { return numbers_.fields(); }

  std::string key(uint64_t row) const override {
    const size_t number = shard_of(row);
    const IndexedShard& shard = shards_[number];
    std::string own = shard.index.members.key(row - starts_[number]);
    if (shard.cells.empty()) return own;
    const std::string_view name = std::string_view(shard.path).substr(shard.path.rfind('/') + 1);
    return fmt::format("{}/{}", name.substr(0, name.rfind('.')), own);
  }

  void members(uint64_t row, Members& out) const override {
    const size_t number = shard_of(row);
    const MemberList& list = shards_[number].index.members;
    list.members(row - starts_[number], out);
    for (Member& member : out) {
      const ListedMember& listed = list.listed[member.number];
      member.field = field_numbers_[number][member.field];
      if (place_of(listed) == MemberPlace::kShard) {
        member.extent = {this, number, listed.offset, listed.size};
      }
    }
  }

  std::string name(uint64_t row, const Member* member) const override {
    const size_t number = shard_of(row);
    const IndexedShard& shard = shards_[number];
    if (shard.cells.empty()) {
      return printable(
          fmt::format("{} in {}", member != nullptr ? path(row, *member) : key(row), shard.path));
    }
    const std::string column =
        member != nullptr ? fmt::format("\"{}\" of ", fields()[member->field].spelling) : "";
    return printable(fmt::format("{}row {} in {}", column, row - starts_[number], shard.path));
  }

  std::string repair_hint(uint64_t row) const override {
    return hint_to_verify(shards_[shard_of(row)].path);
  }

  void begin_pass() const override { files_.begin_pass(); }

  bool reads_are_cheap() const override { return files_.all_stay_open(); }

  void read(uint64_t row, const Member& member, Bytes& out) const override {
    if (place_of(listed_of(row, member)) == MemberPlace::kFile) {
      return read_file(file_system_, path_in_cell(row, member), kMaxFieldBytes, out);
    }
    read_listed(row, member, out);
  }

  size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const override {
    if (shards_[shard].index.is_gzip) return read_gzip(shard, offset, out);
    return files_.read(shard, offset, out);
  }

  uint64_t cache_key(uint64_t row) const override {
    const size_t number = shard_of(row);
    return hash64(as_bytes(fmt::format("{}:{}", shards_[number].path, row - starts_[number])));
  }

  // A shard that has changed has none, since bytes that were read earlier may be of either form.
  std::optional<uint64_t> version(uint64_t row, const Member& member) const override {
    if (place_of(listed_of(row, member)) == MemberPlace::kFile) {
      const FileStatus status = file_system_.current_status(path_in_cell(row, member));
      if (status.kind != FileKind::kFile || !settle(status.stamp)) return std::nullopt;
      return hash_of(status.stamp);
    }
    const size_t number = shard_of(row);
    const uint64_t indexed = hash_of(shards_[number].stamp);
    return files_.version(number) == indexed ? std::optional(indexed) : std::nullopt;
  }

  // Nothing notices a change of a member's own file, so its version must be from before the read.
  std::optional<uint64_t> read_version(uint64_t row, const Member& member,
                                       Bytes& out) const override {
    if (place_of(listed_of(row, member)) != MemberPlace::kFile) {
      return RecordTable::read_version(row, member, out);
    }
    const std::optional<uint64_t> before = version(row, member);
    read(row, member, out);
    return before;
  }

 private:
  static MemberPlace place_of(const ListedMember& member) {
    return static_cast<MemberPlace>(member.place);
  }

  size_t shard_of(uint64_t row) const {
    return static_cast<size_t>(std::ranges::upper_bound(starts_, row) - starts_.begin()) - 1;
  }

  const ListedMember& listed_of(uint64_t row, const Member& member) const {
    return shards_[shard_of(row)].index.members.listed[member.number];
  }

  void read_listed(uint64_t row, const Member& member, Bytes& out) const {
    const size_t number = shard_of(row);
    const ListedMember& listed = listed_of(row, member);
    if (listed.size > kMaxFieldBytes) {
      throw DataError(
          fmt::format("{} {}.", name(row, &member), too_large(listed.size, kMaxFieldBytes)));
    }
    out.reset(listed.size);
    if (out.empty()) return;
    const size_t count = place_of(listed) == MemberPlace::kShard
                             ? read_span(number, listed.offset, out.span())
                             : read_cells(number, listed.offset, out.span());
    if (count != out.size()) throw files_.changed(number);
  }

  // A file of cells is only ever replaced, so one that is open stays right.
  size_t read_cells(size_t number, uint64_t offset, std::span<uint8_t> out) const {
    if (const ReadableFile* kept = cells_.kept(number)) return kept->read(offset, out);
    std::unique_ptr<ReadableFile> file = file_system_.open(shards_[number].cells);
    if (!cells_fit(*file, shards_[number].stamp)) throw files_.changed(number);
    const size_t count = file->read(offset, out);
    cells_.offer(number, std::move(file));
    return count;
  }

  // A table that somebody else has written must not send requests to hosts of its choice, nor,
  // from a server, name files of this host.
  std::string path_in_cell(uint64_t row, const Member& member) const {
    Bytes cell;
    read_listed(row, member, cell);
    const std::string_view path = as_text(cell.view());
    const std::string& table = shards_[shard_of(row)].path;
    if (path.empty() || (is_url(table) && path.starts_with('/')) ||
        path.find("://") != std::string_view::npos || path.find('\0') != std::string_view::npos) {
      throw DataError(fmt::format(
          "{} holds no image, but only a link to one.\nSave the dataset with its images inside, as "
          "`save_to_disk` and `push_to_hub` do.",
          name(row, &member)));
    }
    return absolute_path(path, table.substr(0, table.rfind('/') + 1));
  }

  size_t read_gzip(size_t number, uint64_t offset, std::span<uint8_t> out) const {
    const std::shared_ptr<const ReadableFile> file = gzip_tar(number);
    const auto check = [&] {
      if (file->stamp_now() != shards_[number].stamp) throw files_.changed(number);
    };
    try {
      const size_t count = file->read(offset, out);
      check();
      return count;
    } catch (const DataError&) {
      check();
      throw;
    }
  }

  std::shared_ptr<const ReadableFile> gzip_tar(size_t number) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [open_number, file] : gzip_tars_) {
      if (open_number == number) return file;
    }
    if (gzip_tars_.size() == kMostOpenGzipTars) gzip_tars_.pop_front();
    return gzip_tars_.emplace_back(number, unzipped(files_.open(number), shards_[number].path))
        .second;
  }

  Shards shards_;
  std::vector<uint64_t> starts_ = {0};  // of each shard's rows, and the end of the last's
  FieldNumbers numbers_;
  std::vector<std::vector<uint16_t>> field_numbers_;  // for each field of each shard
  ReadOnlyFileSystem& file_system_;
  const IndexedFiles files_;
  const OpenFiles cells_;

  mutable std::mutex mutex_;
  // Guarded by mutex_.
  mutable std::deque<std::pair<size_t, std::shared_ptr<const ReadableFile>>> gzip_tars_;
};

}  // namespace

std::shared_ptr<const RecordTable> make_shard_table(Shards shards, const FieldChoice& choice,
                                                    ReadOnlyFileSystem& files) {
  return std::make_shared<const ShardTable>(std::move(shards), choice, files);
}

}  // namespace stoker

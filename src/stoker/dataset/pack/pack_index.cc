#include "stoker/dataset/pack/pack_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/store/identity.h"
#include "stoker/dataset/store/index_limit.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/image/exif.h"
#include "stoker/os/pages.h"
#include "stoker/os/parallel.h"

namespace stoker {
namespace {

// Stored as it is in memory.
struct Header {
  std::array<char, 8> magic = {};
  uint64_t samples = 0;
  uint64_t path_bytes = 0;
  std::array<char, 8> label_dtype = {};  // its name, padded with zeros
  uint64_t label_length = 0;             // 0 for a number
};
static_assert(sizeof(Header) == 40);

constexpr std::string_view kWrongPaths = "it does not hold one path for each sample";

// The file's content up to its checksum.
std::array<ByteView, 4> parts_of(const Header& header, const PackIndex& index) {
  return {raw_bytes(header), raw_rows(index.entries), index.labels.rows(),
          as_bytes(index.paths.blob())};
}

// Reads straight into the tables' memory. Any number of threads may use it.
class IndexFile {
 public:
  IndexFile(ReadOnlyFileSystem& files, const std::string& path)
      : path_(path), file_(files.open(path)) {}

  uint64_t size() const { return file_->size(); }

  template <class T>
  void read(uint64_t offset, T* values, size_t count = 1) const {
    const std::span<uint8_t> out(reinterpret_cast<uint8_t*>(values), count * sizeof(T));
    require(file_->read(offset, out) == out.size(), "it is cut short");
  }

  // A piece at a time, so that each is zeroed and then filled while the CPU's cache holds it.
  template <class Table>
  Table read_table(uint64_t offset, size_t count) const {
    Table table;
    constexpr size_t kRowSize = sizeof *table.data();
    table.reserve(count);
    prefer_huge_pages(table.data(), count * kRowSize);
    for (size_t done = 0; done < count; done = table.size()) {
      table.resize(std::min(count, done + kPieceBytes / kRowSize));
      read(offset + done * kRowSize, table.data() + done, table.size() - done);
    }
    return table;
  }

  // Side by side, unless the file is small. Throws the error of the first in the list that fails.
  void run(std::initializer_list<std::function<void()>> tasks) const {
    for_each_in_parallel(tasks.size(), size() > kPieceBytes ? tasks.size() : 1,
                         [&](size_t i) { tasks.begin()[i](); });
  }

  void require(bool condition, std::string_view cause) const {
    if (!condition) reject(cause);
  }
  [[noreturn]] void reject(std::string_view cause) const { throw damaged_pack(path_, cause); }

 private:
  static constexpr size_t kPieceBytes = size_t{1} << 20;

  const std::string& path_;
  std::unique_ptr<ReadableFile> file_;
};

DType label_dtype(const Header& header, const IndexFile& file) {
  const std::string_view padded(header.label_dtype.data(), header.label_dtype.size());
  const std::optional<DType> dtype =
      dtype_named(padded.substr(0, padded.find_last_not_of('\0') + 1));
  if (!dtype || *dtype == DType::kBFloat16) file.reject("its labels have an unknown type");
  return *dtype;
}

PackIndex read_tables(const IndexFile& file, const Header& header, const PackManifest& manifest) {
  file.require(std::ranges::equal(header.magic, kIndexMagic), "it does not start as an index does");
  file.require(header.samples == manifest.samples,
               "its count of samples differs from the manifest's");
  const DType dtype = label_dtype(header, file);
  file.require(header.label_length <= std::numeric_limits<int32_t>::max(),
               "its labels have an impossible length");
  const uint64_t label_size = size_of(dtype) * std::max<uint64_t>(header.label_length, 1);

  // The first three conditions keep the sum from overflowing.
  const uint64_t members = manifest.fields.empty() ? header.samples : manifest.members;
  const uint64_t labels_at = sizeof header + members * sizeof(PackEntry);
  file.require(members <= file.size() / sizeof(PackEntry) &&
                   header.samples <= file.size() / label_size && header.path_bytes <= file.size() &&
                   labels_at + header.samples * label_size + header.path_bytes + sizeof(uint64_t) ==
                       file.size(),
               "its tables do not add up to its size");

  std::vector<PackEntry> entries;
  Bytes labels(header.samples * label_size);
  NameTable names;
  file.run({
      [&] {
        auto paths = file.read_table<std::string>(labels_at + labels.size(), header.path_bytes);
        file.require(paths.ends_with('\0'), kWrongPaths);
        names = NameTable(std::move(paths));
      },
      [&] { entries = file.read_table<std::vector<PackEntry>>(sizeof header, members); },
      [&] {
        prefer_huge_pages(labels.data(), labels.size());
        file.read(labels_at, labels.data(), labels.size());
      },
  });

  std::vector<int64_t> shape;
  if (header.label_length > 0) shape.push_back(static_cast<int64_t>(header.label_length));
  return {std::move(entries), Labels(dtype, std::move(shape), std::move(labels)), std::move(names)};
}

void check_checksums(const Header& header, const PackIndex& index, const PackManifest& manifest,
                     const IndexFile& file) {
  Hasher hasher;
  for (const ByteView part : parts_of(header, index)) hasher.add(part);
  uint64_t stored = 0;
  file.read(file.size() - sizeof stored, &stored);
  file.require(hasher.finish() == stored, "its checksum is wrong");
  hasher.add(stored);
  file.require(hasher.finish() == manifest.index.checksum,
               "it is not the index that the manifest was written with");
}

// Null for a sound entry. Its shard is free from `start` on.
const char* fault_of(const PackEntry& entry, uint64_t start, uint64_t shard_size, size_t fields) {
  if (entry.kind < EntryKind::kFile ||
      entry.kind > (fields == 0 ? EntryKind::kPixels : EntryKind::kNothing)) {
    return "is of an unknown kind";
  }
  if (fields == 0 ? (entry.flags & ~kBadSample) != 0 : entry.field() >= fields) {
    return "has unknown flags";
  }
  if (!is_exif_orientation(entry.orientation)) return "has an impossible orientation";
  if ((entry.size == 0 && fields == 0) || entry.size > kMaxFieldBytes) {
    return "has an impossible size";
  }
  if (entry.offset > shard_size || entry.size > shard_size - entry.offset) {
    return "lies outside its shard";
  }
  return entry.offset < start ? "overlaps the one before" : nullptr;
}

void check_entries(const std::vector<PackEntry>& entries, const PackManifest& manifest,
                   const IndexFile& file) {
  constexpr std::string_view kWrongEntries = "it does not hold entries for each sample";
  uint64_t next = 0;
  uint64_t sample = 0;
  for (const FileRecord& shard : manifest.shards) {
    const uint64_t end = sample + std::min(manifest.shard_samples, manifest.samples - sample);
    for (uint64_t start = 0; sample < end; ++sample) {
      file.require(next < entries.size(), kWrongEntries);
      do {
        const PackEntry& entry = entries[next++];
        if (const char* fault = fault_of(entry, start, shard.size, manifest.fields.size())) {
          file.reject(fmt::format("sample {} {}", sample, fault));
        }
        start = entry.offset + entry.size;
      } while (!manifest.fields.empty() && next < entries.size() && !entries[next].begins_sample());
    }
  }
  file.require(next == entries.size() && entries[0].begins_sample(), kWrongEntries);
}

}  // namespace

FileRecord write_index(FileSystem& files, const std::string& path, const PackIndex& index) {
  Header header;
  std::ranges::copy(kIndexMagic, header.magic.begin());
  header.samples = index.labels.size();
  header.path_bytes = index.paths.blob().size();
  std::ranges::copy(name_of(index.labels.dtype()), header.label_dtype.begin());
  if (!index.labels.shape().empty()) header.label_length = index.labels.shape()[0];

  const auto file = files.create(path);
  Hasher hasher;
  uint64_t size = 0;
  const auto append = [&](ByteView bytes) {
    file->append(bytes);
    hasher.add(bytes);
    size += bytes.size();
  };
  for (const ByteView part : parts_of(header, index)) append(part);
  append(raw_bytes(hasher.finish()));
  file->finish();
  return {size, hasher.finish()};
}

PackIndex read_index(ReadOnlyFileSystem& files, const std::string& path,
                     const PackManifest& manifest) {
  const IndexFile file(files, path);
  check_size(path, file.size(), manifest.index);
  check_index_size(path, file.size());
  Header header;
  file.read(0, &header);
  PackIndex index = read_tables(file, header, manifest);
  file.run({
      [&] { check_checksums(header, index, manifest, file); },
      [&] {
        file.require(index.paths.size() == header.samples, kWrongPaths);
        check_entries(index.entries, manifest, file);
        file.require(
            !manifest.has_label_table || labels_fit_classes(index.labels, manifest.classes.size()),
            "its labels are not indices of the manifest's classes");
      },
      [&] {
        file.require(identity_of(index.paths, index.labels) == manifest.identity,
                     "its paths and labels do not give the manifest's identity");
      },
  });
  return index;
}

}  // namespace stoker

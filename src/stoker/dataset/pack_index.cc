#include "stoker/dataset/pack_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/identity.h"
#include "stoker/dataset/image_store.h"
#include "stoker/dataset/index_limit.h"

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

template <class T>
ByteView bytes_of(const T* values, size_t count = 1) {
  return {reinterpret_cast<const uint8_t*>(values), count * sizeof(T)};
}

// Reads the file from its start, straight into the tables' memory.
class IndexFile {
 public:
  IndexFile(FileSystem& files, const std::string& path) : path_(path), file_(files.open(path)) {}

  uint64_t size() const { return file_->size(); }
  // Of what has been read.
  uint64_t checksum() const { return hasher_.finish(); }

  template <class T>
  void read(T* values, size_t count = 1) {
    const std::span<uint8_t> out(reinterpret_cast<uint8_t*>(values), count * sizeof(T));
    require(file_->read(offset_, out) == out.size(), "it is cut short");
    hasher_.add(out);
    offset_ += out.size();
  }

  void require(bool condition, std::string_view cause) const {
    if (!condition) reject(cause);
  }
  [[noreturn]] void reject(std::string_view cause) const { throw damaged_pack(path_, cause); }

 private:
  const std::string& path_;
  std::unique_ptr<ReadableFile> file_;
  Hasher hasher_;
  uint64_t offset_ = 0;
};

DType label_dtype(const Header& header, const IndexFile& file) {
  const std::string_view padded(header.label_dtype.data(), header.label_dtype.size());
  const std::optional<DType> dtype =
      dtype_named(padded.substr(0, padded.find_last_not_of('\0') + 1));
  if (!dtype || *dtype == DType::kBFloat16) file.reject("its labels have an unknown type");
  return *dtype;
}

PackIndex read_tables(IndexFile& file, const PackManifest& manifest) {
  Header header;
  file.read(&header);
  file.require(std::ranges::equal(header.magic, kIndexMagic), "it does not start as an index does");
  file.require(header.samples == manifest.samples,
               "its count of samples differs from the manifest's");
  const DType dtype = label_dtype(header, file);
  file.require(header.label_length <= std::numeric_limits<int32_t>::max(),
               "its labels have an impossible length");
  const uint64_t label_size = size_of(dtype) * std::max<uint64_t>(header.label_length, 1);

  // The first two conditions keep the sum from overflowing.
  const uint64_t sample_size = sizeof(PackEntry) + label_size;
  file.require(
      header.samples <= file.size() / sample_size && header.path_bytes <= file.size() &&
          sizeof header + header.samples * sample_size + header.path_bytes + sizeof(uint64_t) ==
              file.size(),
      "its tables do not add up to its size");

  std::vector<PackEntry> entries(header.samples);
  file.read(entries.data(), entries.size());
  Bytes labels(header.samples * label_size);
  file.read(labels.data(), labels.size());
  std::string paths(header.path_bytes, '\0');
  file.read(paths.data(), paths.size());

  const uint64_t checksum = file.checksum();
  uint64_t stored_checksum = 0;
  file.read(&stored_checksum);
  file.require(checksum == stored_checksum, "its checksum is wrong");
  file.require(file.checksum() == manifest.index.checksum,
               "it is not the index that the manifest was written with");
  file.require(paths.ends_with('\0') &&
                   static_cast<uint64_t>(std::ranges::count(paths, '\0')) == header.samples,
               "it does not hold one path for each sample");

  std::vector<int64_t> shape;
  if (header.label_length > 0) shape.push_back(static_cast<int64_t>(header.label_length));
  return {std::move(entries), Labels(dtype, std::move(shape), std::move(labels)),
          NameTable(std::move(paths))};
}

// Null for a sound entry. Its shard is free from `start` on.
const char* fault_of(const PackEntry& entry, uint64_t start, uint64_t shard_size) {
  if (entry.kind < EntryKind::kFile || entry.kind > EntryKind::kPixels) {
    return "is of an unknown kind";
  }
  if ((entry.flags & ~kBadSample) != 0) return "has unknown flags";
  if (entry.orientation < 1 || entry.orientation > 8) return "has an impossible orientation";
  if (entry.size == 0 || entry.size > kMaxImageBytes) return "has an impossible size";
  if (entry.offset > shard_size || entry.size > shard_size - entry.offset) {
    return "lies outside its shard";
  }
  return entry.offset < start ? "overlaps the one before" : nullptr;
}

void check_entries(const std::vector<PackEntry>& entries, const PackManifest& manifest,
                   const IndexFile& file) {
  uint64_t start = 0;
  for (uint64_t i = 0; i < entries.size(); ++i) {
    if (i % manifest.shard_samples == 0) start = 0;
    const uint64_t shard_size = manifest.shards[i / manifest.shard_samples].size;
    if (const char* fault = fault_of(entries[i], start, shard_size)) {
      file.reject(fmt::format("sample {} {}", i, fault));
    }
    start = entries[i].offset + entries[i].size;
  }
}

}  // namespace

bool labels_fit_classes(const Labels& labels, uint64_t class_count) {
  if (class_count == 0) return true;
  if (labels.dtype() != DType::kInt64 || !labels.shape().empty()) return false;
  for (uint64_t i = 0; i < labels.size(); ++i) {
    if (load<uint64_t>(labels.row(i).data()) >= class_count) return false;
  }
  return true;
}

FileRecord write_index(FileSystem& files, const std::string& path, const PackIndex& index) {
  Header header;
  std::ranges::copy(kIndexMagic, header.magic.begin());
  header.samples = index.entries.size();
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
  append(bytes_of(&header));
  append(bytes_of(index.entries.data(), index.entries.size()));
  append(index.labels.rows());
  append(as_bytes(index.paths.blob()));
  const uint64_t checksum = hasher.finish();
  append(bytes_of(&checksum));
  file->finish();
  return {size, hasher.finish()};
}

PackIndex read_index(FileSystem& files, const std::string& path, const PackManifest& manifest) {
  IndexFile file(files, path);
  check_size(path, file.size(), manifest.index);
  check_index_size(path, file.size());
  PackIndex index = read_tables(file, manifest);
  check_entries(index.entries, manifest, file);
  file.require(labels_fit_classes(index.labels, manifest.classes.size()),
               "its labels are not indices of the manifest's classes");
  file.require(identity_of(index.paths, index.labels) == manifest.identity,
               "its paths and labels do not give the manifest's identity");
  return index;
}

}  // namespace stoker

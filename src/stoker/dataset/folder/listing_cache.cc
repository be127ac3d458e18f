#include "stoker/dataset/folder/listing_cache.h"

#include <fmt/format.h>

#include <vector>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"
#include "stoker/dataset/store/index_limit.h"
#include "stoker/os/pages.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/path.h"

namespace stoker {
namespace {

constexpr std::string_view kListingMagic = "\x89STKLST\n";

// Stored as it is in memory.
struct FolderRecord {
  FileStamp stamp;
  uint64_t path_size = 0;
  uint64_t entries_size = 0;
};
static_assert(sizeof(FolderRecord) == 48);

char letter_of_kind(FileKind kind) {
  switch (kind) {
    case FileKind::kFile:
      return 'f';
    case FileKind::kFolder:
      return 'd';
    case FileKind::kOther:
      return 'o';
    default:
      return 'l';
  }
}

FileKind kind_of_letter(char letter) {
  switch (letter) {
    case 'f':
      return FileKind::kFile;
    case 'd':
      return FileKind::kFolder;
    case 'o':
      return FileKind::kOther;
    default:
      return FileKind::kLink;
  }
}

// Each has a letter and a name, and no name leads out of its folder.
bool are_entries(std::string_view entries) {
  if (entries.find('/') != std::string_view::npos) return false;
  while (!entries.empty()) {
    const size_t end = entries.find('\0');
    if (end == std::string_view::npos || end < 2) return false;
    entries.remove_prefix(end + 1);
  }
  return true;
}

}  // namespace

void append_entry(FileKind kind, std::string_view name, std::string& entries) {
  entries.append(1, letter_of_kind(kind)).append(name).push_back('\0');
}

EntryView take_entry(std::string_view& entries) {
  const EntryView entry = {kind_of_letter(entries[0]), entries.substr(1, entries.find('\0') - 1)};
  entries.remove_prefix(entry.name.size() + 2);
  return entry;
}

ListingCache::ListingCache(FileSystem& files, const std::string& cache, const std::string& root)
    : files_(files), root_(root + '\0') {
  const std::string folder = cache.empty() ? "" : index_folder(files, cache);
  if (folder.empty()) return;
  path_ = join_path(folder, fmt::format("folder-2-{:016x}", hash64(as_bytes(root))));
  try {
    const auto file = files.open(path_);
    check_index_size(path_, file->size());
    content_.reset(file->size());
    prefer_huge_pages(content_.data(), content_.size());
    content_.resize(file->read(0, content_.span()));
  } catch (const Error&) {
    content_ = Bytes();
  }
  if (!parse()) folders_.clear();
}

std::optional<std::string_view> ListingCache::find(std::string_view path,
                                                   const FileStamp& stamp) const {
  const auto found = folders_.find(path);
  if (found == folders_.end() || found->second.stamp != stamp) return std::nullopt;
  return found->second.entries;
}

void ListingCache::replace(std::span<const CachedFolder> folders) const {
  if (!is_on()) return;
  std::vector<FolderRecord> records;
  records.reserve(folders.size());
  std::vector<ByteView> parts = {as_bytes(kListingMagic), as_bytes(root_)};
  for (const CachedFolder& folder : folders) {
    records.push_back({folder.stamp, folder.path.size(), folder.entries.size()});
    parts.insert(parts.end(),
                 {raw_bytes(records.back()), as_bytes(folder.path), as_bytes(folder.entries)});
  }
  Hasher hasher;
  for (const ByteView part : parts) hasher.add(part);
  const uint64_t checksum = hasher.finish();
  parts.push_back(raw_bytes(checksum));
  try {
    replace_file(files_, path_, parts);
  } catch (const IoError&) {
    return;  // The next listing takes longer.
  }
}

bool ListingCache::parse() {
  if (content_.size() < kListingMagic.size() + root_.size() + sizeof(uint64_t)) return false;
  const ByteView body = content_.view().first(content_.size() - sizeof(uint64_t));
  if (hash64(body) != load<uint64_t>(body.data() + body.size())) return false;

  std::string_view rest = as_text(body);
  const auto take = [&](size_t size) {
    const std::string_view part = rest.substr(0, size);
    rest.remove_prefix(part.size());
    return part;
  };
  if (take(kListingMagic.size()) != kListingMagic || take(root_.size()) != root_) return false;
  while (rest.size() >= sizeof(FolderRecord)) {
    const auto record = load<FolderRecord>(as_bytes(take(sizeof(FolderRecord))).data());
    const CachedFolder folder = {take(record.path_size), record.stamp, take(record.entries_size)};
    if (folder.path.size() != record.path_size || folder.entries.size() != record.entries_size ||
        !are_entries(folder.entries)) {
      return false;
    }
    folders_.emplace(folder.path, folder);
  }
  return rest.empty();
}

}  // namespace stoker

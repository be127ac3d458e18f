// What the folders under a root held when they were last listed (docs/formats/cache.md).
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "stoker/base/bytes.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// A folder's entries are kept end to end, each as its kind's letter, its name and a zero byte.
void append_entry(FileKind kind, std::string_view name, std::string& entries);

struct EntryView {
  FileKind kind;
  std::string_view name;
};

// Removes the first entry from `entries`, which is not empty and ends with a zero byte.
EntryView take_entry(std::string_view& entries);

struct CachedFolder {
  std::string_view path;  // relative to the root
  FileStamp stamp;
  std::string_view entries;
};

// A file that caches the listings of the folders under one root. If that file is missing, damaged
// or cannot be written, the folders are just listed again. Any number of threads may call find().
class ListingCache {
 public:
  // Reads the file for `root` in the folder `cache`. Both are absolute; with an empty `cache`
  // nothing is read or kept. `files` must outlive it.
  ListingCache(FileSystem& files, const std::string& cache, const std::string& root);

  bool is_on() const { return !path_.empty(); }
  size_t size() const { return folders_.size(); }
  // The folder's entries, if it had this stamp when it was cached. Valid while the cache lives.
  std::optional<std::string_view> find(std::string_view path, const FileStamp& stamp) const;

  // Writes the file anew, for the next listing.
  void replace(std::span<const CachedFolder> folders) const;

 private:
  bool parse();

  FileSystem& files_;
  std::string root_;
  std::string path_;
  Bytes content_;
  std::unordered_map<std::string_view, CachedFolder> folders_;
};

}  // namespace stoker

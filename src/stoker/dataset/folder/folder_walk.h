// Finds the images under a root, with many requests in flight and none about a plain file.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset/folder/listing_cache.h"
#include "stoker/dataset/folder/listing_notes.h"
#include "stoker/dataset/store/name_table.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// Python's order of file names, by code point. That of bytes differs where a name is not UTF-8.
bool comes_before(std::string_view a, std::string_view b);

// Whether a file of this name is a sample.
bool is_image_name(std::string_view name);

// Walks the tree one level of folders at a time. A folder whose stamp is unchanged is read from the
// ListingCache. The targets of links are never cached, since they can change without the folder.
// For one thread.
class FolderWalk {
 public:
  // Reads the root. `root` and `cache` are as ListingCache's. Once `*cancelled` is true the walk
  // ends with an IoError; it may be null. `files` must outlive the walk.
  FolderWalk(FileSystem& files, std::string root, const std::string& cache,
             const std::atomic<bool>* cancelled);
  FolderWalk(const FolderWalk&) = delete;
  FolderWalk& operator=(const FolderWalk&) = delete;
  ~FolderWalk();

  // The root's subfolders, sorted.
  std::vector<std::string> tops() const;

  // Reads everything under tops(), and updates the listing cache. Throws IoError, and DataError if
  // the index passes kMaxIndexBytes.
  void descend();

  // Call the methods below after descend(). make_table() returns an empty table with room for all
  // images.
  NameTable make_table() const;
  // Adds the images under tops()[top], in torchvision's order.
  void add_images(size_t top, NameTable& names) const;
  // What the walk left out or found doubtful. `empty_classes` is left to the caller.
  ListingNotes notes() const;

 private:
  struct Folder;

  void read_from(size_t first);
  void read(Folder& folder) const;
  void list(Folder& folder, const std::string& path) const;
  void follow_links(size_t first);
  void check_cancelled() const;
  void keep() const;

  ReadOnlyFileSystem& files_;
  const std::string root_;
  const std::atomic<bool>* cancelled_;
  const ListingCache listing_cache_;
  const std::vector<FileId> above_;                // the root and the folders that contain it
  std::vector<std::unique_ptr<Folder>> folders_;   // the root first
  std::vector<std::vector<const Folder*>> trees_;  // for each top, in torchvision's order
  uint64_t images_ = 0;
  uint64_t name_bytes_ = 0;
  uint64_t index_bytes_ = 0;
};

}  // namespace stoker

// A folder for each class. The order and the labels are torchvision's, and decide users' batches:
// they never change (docs/reference/datasets.md).
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/storage/file_system.h"

namespace stoker {

struct ImageFolder {
  std::shared_ptr<const FileStore> store;
  Labels labels;                      // int64 indices into `classes`
  std::vector<std::string> classes;   // as given, else as the disk spells them: not always UTF-8
  std::vector<std::string> warnings;  // printable, for the caller to show
  // How many were left out.
  uint64_t images_in_root = 0;
  uint64_t other_files = 0;
};

struct ListingOptions {
  // The labels' names, in place of the root's sorted subfolders. Each of those must be among them,
  // in any Unicode spelling.
  std::optional<std::vector<std::string>> classes = {};
  // The absolute path of a folder that keeps the listing for the next time, or empty.
  std::string cache = {};
  // Another thread may set it, to end the listing with an IoError.
  std::shared_ptr<const std::atomic<bool>> cancelled = {};
};

// Each folder's position among the classes. A class of the very same spelling comes first. Throws a
// UsageError that names `root` if one is unknown.
std::vector<size_t> match_classes(const std::vector<std::string>& folders,
                                  const std::vector<std::string>& classes, const std::string& root);

// Opens no image. Throws IoError if a folder cannot be listed, and UsageError if there is no image
// in any class, or a class is unknown. `files` must outlive the store.
ImageFolder list_image_folder(const std::string& root, const ListingOptions& options = {},
                              FileSystem& files = system_files());

}  // namespace stoker

// A folder for each class. The order and the labels are torchvision's, and decide users' batches:
// they never change (docs/packs.md).
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset/file_store.h"
#include "stoker/dataset/labels.h"
#include "stoker/storage/file_system.h"

namespace stoker {

struct ImageFolder {
  std::shared_ptr<const FileStore> store;
  Labels labels;                      // int64 indices into `classes`
  std::vector<std::string> classes;   // as the file system spells them: not always UTF-8
  std::vector<std::string> warnings;  // printable, for the caller to show
};

// Opens no image. Throws IoError if a folder cannot be listed, and UsageError if there is no image
// in any class. `files` must outlive the store.
ImageFolder list_image_folder(const std::string& root, FileSystem& files = system_files());

}  // namespace stoker

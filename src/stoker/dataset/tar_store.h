#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset/image_store.h"
#include "stoker/dataset/tar_index.h"
#include "stoker/storage/file_system.h"

namespace stoker {

struct IndexedTar {
  std::string path;         // absolute
  FileStamp stamp;          // from before it was indexed
  bool is_settled = false;  // whether the stamp is
  TarIndex index;
};

// The tars' images, read in place, one tar after another. `files` must outlive the store. Gzip tars
// are quick only when read roughly in order, and a store that has one must not cross a fork.
std::shared_ptr<const ImageStore> make_tar_store(std::vector<IndexedTar> tars, FileSystem& files);

}  // namespace stoker

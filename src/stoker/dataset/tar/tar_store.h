#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset/store/sample_store.h"
#include "stoker/dataset/tar/tar_index.h"
#include "stoker/dataset/tar/tar_samples.h"
#include "stoker/storage/file_system.h"

namespace stoker {

struct IndexedTar {
  std::string path;  // absolute
  FileStamp stamp;   // settled before it was indexed
  TarIndex index;
  uint64_t checksum = 0;  // checksum_of(index), from when that still had its labels
};

// The tars' images, read in place, one tar after another. `fields` are those that they were indexed
// with, and `files` must outlive the store. A tar that changes is indexed again, and reading it is
// an IoError unless it has the same samples in the same places. Gzip tars are quick only when read
// roughly in order, and a store that has one must not cross a fork.
std::shared_ptr<const SampleStore> make_tar_store(std::vector<IndexedTar> tars,
                                                  const TarFields& fields,
                                                  ReadOnlyFileSystem& files);

}  // namespace stoker

// Enough of a dataset to measure it by, found in a second or two however large it is.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "stoker/dataset/store/sample_store.h"
#include "stoker/loader/stats/diagnosis.h"
#include "stoker/storage/file_system.h"

namespace stoker::inspect {

struct DatasetProbe {
  Setup::Data kind = Setup::Data::kFolder;
  std::shared_ptr<const SampleStore> store;  // not empty
  // The number of samples in the whole dataset. An estimate unless the store holds them all.
  uint64_t samples = 0;
  // The path of a folder or file of the dataset.
  std::string place;
  int shrunk_to = 0;  // a pack's --short-side
};

// `path` is a folder with images at any depth, a pack, a tar, a folder of tars or a pattern of
// them. Once it has an image, it searches for no longer than `limit`, and it writes no index.
// Throws UsageError, DataError and IoError. `files` must outlive the store.
DatasetProbe probe_dataset(const std::string& path, std::chrono::nanoseconds limit,
                           FileSystem& files);

}  // namespace stoker::inspect

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset/record/record_table.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/storage/file_system.h"

namespace stoker {

struct Pack {
  std::string path;  // absolute: opens the same pack from any working directory
  std::shared_ptr<const RecordTable> table;
  // The images of a pack without fields. Null for one with fields, where open_images() chooses.
  std::shared_ptr<const SampleStore> store;
  Labels labels;
  std::vector<std::string> classes;  // as the source spelt them: not always UTF-8. May be empty
  uint64_t identity = 0;             // identity_of(*store, labels), if there is a store
  int shrunk_to = 0;                 // the short side of a lossy pack's images, else 0
  // As PackContents has them.
  std::string image_field;
  std::string label_field;
  bool has_label_table = true;
};

// Reads and checks the manifest and the index; a shard is opened when it is first read. Throws
// UsageError if `path` is no pack, DataError if it is unfinished, damaged or too new, and IoError.
// `files` must outlive the store.
Pack open_pack(const std::string& path, ReadOnlyFileSystem& files = system_files(),
               bool needs_all_shards = true);

}  // namespace stoker

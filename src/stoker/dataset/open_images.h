// Opens whatever a user points at: a folder, a pack, WebDataset tars, or Parquet or Arrow files.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/folder_survey.h"
#include "stoker/dataset/record/field_choice.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/storage/file_system.h"

namespace stoker {

struct OpenOptions {
  void poll() const {
    if (on_progress) on_progress(0, 0);
  }

  FieldChoice fields = {};
  // For the use kRecords: the only fields to read. By default, all.
  std::optional<std::vector<std::string>> wanted_fields = {};
  // The labels' names: for folders as ListingOptions takes them, also for those inside tars.
  std::optional<std::vector<std::string>> classes = {};
  // Where indexes are kept, as index_folder() takes it.
  std::string cache = {};
  // Whether a folder of classes is accepted. stoker.Shards sets it to false.
  bool takes_folders = true;
  // Whether gzipped tars are accepted. Only for callers that read the images roughly in order, and
  // do not fork.
  bool takes_gzip = false;

  // The two callbacks run on the calling thread, and may throw to cancel. If `on_problem` is set,
  // it gets each problem of a tar, and the rest of the data is opened. A problem is printable: a
  // line that names the file, and usually a second with the next step. A pack then opens even if
  // shards are missing; check_pack_shards() lists those. If any label is missing, all labels are
  // -1.
  std::function<void(const std::string& problem)> on_problem = {};
  // Called ten times a second while shards are indexed, and with zeros during other long work.
  std::function<void(uint64_t done, uint64_t shards)> on_progress = {};
};

struct OpenedImages {
  DatasetKind kind;
  // The absolute path of the folder, of the pack, or of each shard.
  std::vector<std::string> paths;
  std::shared_ptr<const SampleStore> store;  // may be empty after a problem
  Labels labels;
  std::vector<std::string> classes = {};   // not always UTF-8. May be empty
  std::vector<std::string> warnings = {};  // printable, for the caller to show
  int shrunk_to = 0;                       // the short side of a lossy pack's images, else 0
  // The fields that were taken, with the defaults of a pack.
  FieldChoice choice = {};
  // False if `labels` are all -1 because the samples' labels, if any, are among their fields.
  bool has_label_table = true;
};

// `paths` is one folder of images, one pack, or any number of shards, folders of shards and
// patterns as expand_pattern() takes them. A shard is a tar or a table. All the shards of a pack
// are that pack, and some of them are an error. Throws UsageError, DataError and IoError. `files`
// must outlive the store, and any thread that is stuck on it.
OpenedImages open_images(const std::vector<std::string>& paths, const OpenOptions& options = {},
                         FileSystem& files = system_files());

}  // namespace stoker

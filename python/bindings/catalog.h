#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bindings.h"
#include "stoker/dataset/cache/cached_store.h"
#include "stoker/dataset/dataset.h"
#include "stoker/dataset/open_images.h"

namespace stoker {

// A dataset without its transform, which Python may replace at any time.
struct Catalog {
  // Native threads may outlive the interpreter, so the result must own no Python object.
  Dataset with(const Compose& transform, bool exif_transpose = false) const {
    return {cached ? cached : store, labels, std::make_shared<const Compose>(transform),
            exif_transpose};
  }

  std::shared_ptr<const SampleStore> store;
  Labels labels;
  std::vector<std::string> classes = {};
  // These only where open_images() has made the store.
  std::vector<std::string> shard_paths = {};
  OpenOptions shard_options = {};
  int shrunk_to = 0;
  DatasetKind shard_kind = DatasetKind::kFolder;
  bool shards_are_local = false;
  FieldChoice choice = {};
  bool has_label_table = true;
  // In front of `store`, for loading alone: what packs or verifies reads the store itself.
  std::shared_ptr<const CachedStore> cached = {};
  std::string cache_folder = {};
  std::optional<uint64_t> cache_budget = {};
};

// File names are bytes on this side, and os.fsdecode's strings on the other.
std::vector<std::string> strings_of(const std::vector<nb::bytes>& names);
nb::str decode_name(std::string_view name);

// What open_images() opens, and warnings about it. `show` is as run_with_progress() takes it.
std::pair<Catalog, std::vector<std::string>> shards_catalog(const std::vector<std::string>& paths,
                                                            const OpenOptions& options,
                                                            nb::handle show);

// Returns a warning if the cache cannot be used, since that costs only time.
std::string use_cache(Catalog& catalog, const nb::bytes& folder, std::optional<uint64_t> budget);

void bind_opening(nb::module_& module, nb::class_<Catalog>& catalog);
void bind_pickling(nb::class_<Catalog>& catalog);
void bind_packing(nb::module_& module);

// From a NumPy array in the machine's byte order.
Labels labels_of(nb::handle array);

nb::object all_labels(const Catalog& catalog);

// Any number of rows of `labels`, as an array.
nb::object wrap_labels(const Labels& labels, Bytes rows);

}  // namespace stoker

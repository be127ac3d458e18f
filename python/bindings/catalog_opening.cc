// The ways to make a catalog, and to put a cache in front of it.
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>

#include "arrays.h"
#include "catalog.h"
#include "paths.h"
#include "progress.h"
#include "stoker/dataset/array_store.h"
#include "stoker/dataset/folder/image_list.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/serve_records.h"
#include "stoker/os/mount.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/text/text.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

nb::tuple folder_catalog(const nb::bytes& root,
                         const std::optional<std::vector<nb::bytes>>& classes,
                         const nb::bytes& cache) {
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  ListingOptions options = {.cache = std::string(view_of(cache)), .cancelled = cancelled};
  if (classes) options.classes = strings_of(*classes);
  // Ends the listing that Ctrl-C abandons.
  const auto cancel = [](std::atomic<bool>* flag) { *flag = true; };
  const std::unique_ptr<std::atomic<bool>, decltype(cancel)> on_return(cancelled.get());
  ImageFolder folder = run_interruptibly(
      [path = std::string(view_of(root)), options] { return list_image_folder(path, options); });
  return nb::make_tuple(Catalog{folder.store, folder.labels, std::move(folder.classes)},
                        folder.warnings);
}

Catalog list_catalog(const nb::iterable& paths, nb::handle labels) {
  NameTable names;
  for (const nb::handle path : paths) names.add(view_of(nb::cast<nb::bytes>(path)));
  Catalog catalog{make_image_list(names),
                  labels.is_none() ? no_labels(names.size()) : labels_of(labels)};
  std::ignore = catalog.with({});  // checks the counts
  return catalog;
}

// `images` is N x H x W x C, and either that or N x C x H x W is contiguous.
Catalog array_catalog(nb::handle images, nb::handle labels) {
  const auto array = nb::cast<nb::ndarray<const uint8_t, nb::ndim<4>>>(images, false);
  const auto side = [&](size_t axis) {
    return static_cast<int>(std::min<size_t>(array.shape(axis), INT_MAX));
  };
  const ArrayStore::Layout layout = {
      array.shape(0), {side(2), side(1)}, side(3), array.stride(3) != 1};
  const std::shared_ptr<const uint8_t> pixels(share(images), array.data());
  Catalog catalog{std::make_shared<ArrayStore>(pixels, layout), labels_of(labels)};
  std::ignore = catalog.with({});  // checks the counts
  return catalog;
}

std::pair<Catalog, std::vector<std::string>> images_catalog(
    const std::vector<nb::bytes>& paths, const nb::bytes& image_field,
    const std::optional<nb::bytes>& label_field, bool keeps_label_types,
    const std::optional<std::vector<nb::bytes>>& classes, const nb::bytes& cache, nb::handle show) {
  OpenOptions options = {
      .fields = {std::string(view_of(image_field)),
                 std::string(label_field ? view_of(*label_field) : ""), label_field.has_value()},
      .cache = std::string(view_of(cache)),
      .takes_folders = false};
  options.fields.keeps_label_types = keeps_label_types;
  if (classes) options.classes = strings_of(*classes);
  return shards_catalog(strings_of(paths), options, show);
}

std::pair<Catalog, std::vector<std::string>> records_catalog(
    const std::vector<nb::bytes>& paths, const std::optional<std::vector<nb::bytes>>& fields,
    const nb::bytes& cache, nb::handle show) {
  OpenOptions options = {.fields = {.use = FieldChoice::Use::kRecords},
                         .cache = std::string(view_of(cache)),
                         .takes_folders = false};
  if (fields) options.wanted_fields = strings_of(*fields);
  return shards_catalog(strings_of(paths), options, show);
}

}  // namespace

std::pair<Catalog, std::vector<std::string>> shards_catalog(const std::vector<std::string>& paths,
                                                            const OpenOptions& options,
                                                            nb::handle show) {
  const auto opened = std::make_shared<std::optional<OpenedImages>>();
  const auto mount = std::make_shared<Mount>();
  run_with_progress(
      [opened, mount, paths, options](const ReportProgress& progress) {
        OpenOptions reporting = options;
        reporting.on_progress = progress;
        *mount = mount_of(opened->emplace(open_images(paths, reporting)).paths[0]);
      },
      show);
  OpenedImages& images = opened->value();
  return {
      {images.store, images.labels, std::move(images.classes), std::move(images.paths), options,
       images.shrunk_to, images.kind, !mount->is_remote(), images.choice, images.has_label_table},
      images.warnings};
}

std::string use_cache(Catalog& catalog, const nb::bytes& folder, std::optional<uint64_t> budget) {
  const std::string path(view_of(folder));
  try {
    catalog.cached = run_interruptibly([store = catalog.store, path, budget] {
      return std::make_shared<const CachedStore>(store, path, budget);
    });
    catalog.cache_folder = path;
    catalog.cache_budget = budget;
    return {};
  } catch (const IoError& error) {
    return cannot_cache(error, path);
  }
}

void bind_opening(nb::module_& module, nb::class_<Catalog>& catalog) {
  module.def("chosen_cache",
             [](const nb::bytes& cache) { return python_bytes(chosen_cache(view_of(cache))); });
  module.def("type_of_field",
             [](const nb::bytes& name) { return name_of(type_of_field(view_of(name))); });
  module.def("chosen_cache_size", chosen_cache_size);
  catalog.def_static("of_folder", folder_catalog, "root"_a, "classes"_a.none(), "cache"_a)
      .def_static("of_list", list_catalog, "paths"_a, "labels"_a.none())
      .def_static("of_array", array_catalog, "images"_a, "labels"_a)
      .def_static("of_shards", images_catalog, "paths"_a, "image_field"_a, "label_field"_a.none(),
                  "keeps_label_types"_a, "classes"_a.none(), "cache"_a, "show"_a.none())
      .def_static("of_records", records_catalog, "paths"_a, "fields"_a.none(), "cache"_a,
                  "show"_a.none())
      .def("use_cache", use_cache, "folder"_a, "budget"_a.none());
}

}  // namespace stoker

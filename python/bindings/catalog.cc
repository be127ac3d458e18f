#include "catalog.h"

#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>

#include "arrays.h"
#include "progress.h"
#include "stoker/base/effort.h"
#include "stoker/base/text.h"
#include "stoker/dataset/array_store.h"
#include "stoker/dataset/identity.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/image_list.h"
#include "stoker/image/pillow.h"
#include "stoker/storage/cache_folder.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

nb::bytes python_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

nb::str decode_name(std::string_view name) {
  PyObject* text =
      PyUnicode_DecodeFSDefaultAndSize(name.data(), static_cast<Py_ssize_t>(name.size()));
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

// From a NumPy array in the machine's byte order.
Labels labels_of(nb::handle array) {
  auto shape = nb::cast<std::vector<int64_t>>(array.attr("shape"));
  ensure(!shape.empty(), "labels without an axis");
  shape.erase(shape.begin());
  return {parse_dtype(nb::cast<std::string>(array.attr("dtype").attr("name"))), std::move(shape),
          Bytes(as_bytes(view_of(nb::cast<nb::bytes>(array.attr("tobytes")()))))};
}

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
  Catalog catalog{make_image_list(names), labels_of(labels)};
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

std::pair<Catalog, std::vector<std::string>> shards_catalog(
    const std::vector<nb::bytes>& paths, const nb::bytes& image_field,
    const std::optional<nb::bytes>& label_field, const nb::bytes& cache, nb::handle show) {
  const OpenOptions options = {
      .fields = {std::string(view_of(image_field)),
                 std::string(label_field ? view_of(*label_field) : ""), label_field.has_value()},
      .cache = std::string(view_of(cache)),
      .takes_folders = false};
  const auto opened = std::make_shared<std::optional<OpenedImages>>();
  run_with_progress(
      [opened, places = strings_of(paths), options](const ReportProgress& progress) {
        OpenOptions reporting = options;
        reporting.on_progress = progress;
        opened->emplace(open_images(places, reporting));
      },
      show);
  OpenedImages& images = opened->value();
  return {{images.store, images.labels, std::move(images.classes), std::move(images.paths), options,
           images.shrunk_to, images.kind == OpenedImages::Kind::kPack},
          images.warnings};
}

// Returns a warning if the cache cannot be used, since that costs only time.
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
    return fmt::format(
        "{} So nothing is cached, and each epoch reads the source. Make {} a folder that this user "
        "may write, or choose another cache.",
        error.what(), printable(path));
  }
}

nb::object cache_counts(const Catalog& catalog) {
  if (!catalog.cached) return nb::none();
  const CacheCounts counts =
      run_interruptibly([cached = catalog.cached] { return cached->counts(); });
  nb::dict result;
  result["hits"] = counts.hits;
  result["misses"] = counts.misses;
  result["bytes"] = counts.bytes;
  result["budget"] = counts.budget;
  result["full"] = counts.full;
  return result;
}

nb::list classes_of(const Catalog& catalog) {
  nb::list classes;
  for (const std::string& name : catalog.classes) classes.append(decode_name(name));
  return classes;
}

nb::object all_labels(const Catalog& catalog) {
  return wrap_labels(catalog.labels, Bytes(catalog.labels.rows()));
}

// Shards are opened again; a folder is not listed again, since it may have changed.
nb::tuple pickle(const Catalog& catalog) {
  if (!catalog.shard_paths.empty()) {
    nb::list paths;
    for (const std::string& path : catalog.shard_paths) paths.append(python_bytes(path));
    const TarFields& fields = catalog.shard_options.fields;
    return nb::make_tuple(
        "shards", paths, python_bytes(fields.image),
        fields.has_labels ? std::optional(python_bytes(fields.label)) : std::nullopt,
        python_bytes(catalog.shard_options.cache), identity_of(*catalog.store, catalog.labels));
  }
  const auto& files = dynamic_cast<const FileStore&>(*catalog.store);
  nb::list classes;
  for (const std::string& name : catalog.classes) classes.append(python_bytes(name));
  return nb::make_tuple("files", python_bytes(files.root()), python_bytes(files.names().blob()),
                        all_labels(catalog), classes);
}

Catalog unpickle(const nb::tuple& state) {
  if (nb::cast<std::string>(state[0]) == "shards") {
    Catalog catalog =
        shards_catalog(nb::cast<std::vector<nb::bytes>>(state[1]), nb::cast<nb::bytes>(state[2]),
                       nb::cast<std::optional<nb::bytes>>(state[3]), nb::cast<nb::bytes>(state[4]),
                       nb::none())
            .first;
    if (identity_of(*catalog.store, catalog.labels) != nb::cast<uint64_t>(state[5])) {
      throw DataError(fmt::format(
          "{}{} other samples than when this dataset was pickled. Open it anew with Shards().",
          printable(catalog.shard_paths[0]),
          catalog.shard_paths.size() == 1 ? " holds" : " and the tars after it hold"));
    }
    return catalog;
  }
  const auto place = nb::cast<nb::bytes>(state[1]);
  NameTable names(std::string(view_of(nb::cast<nb::bytes>(state[2]))));
  Catalog catalog{std::make_shared<FileStore>(std::string(view_of(place)), std::move(names)),
                  labels_of(state[3])};
  for (const nb::handle name : state[4]) {
    catalog.classes.emplace_back(view_of(nb::cast<nb::bytes>(name)));
  }
  return catalog;
}

nb::tuple get_state(const Catalog& catalog) {
  if (catalog.cache_folder.empty()) return pickle(catalog);
  return nb::make_tuple("cached", pickle(catalog), python_bytes(catalog.cache_folder),
                        catalog.cache_budget);
}

Catalog from_state(const nb::tuple& state) {
  if (nb::cast<std::string>(state[0]) != "cached") return unpickle(state);
  Catalog catalog = unpickle(nb::cast<nb::tuple>(state[1]));
  use_cache(catalog, nb::cast<nb::bytes>(state[2]), nb::cast<std::optional<uint64_t>>(state[3]));
  return catalog;
}

nb::tuple sample(const Catalog& catalog, uint64_t index, const Compose& transform, uint64_t key,
                 bool exif_transpose) {
  const Dataset dataset = catalog.with(transform, exif_transpose);
  Sample image;
  dataset.check_index(index);
  // Decoding stays on this thread, which keeps its scratch memory from call to call.
  const auto read = [store = dataset.images(), index] {
    Bytes bytes;
    store->read(index, bytes);
    return bytes;
  };
  const bool in_memory = dynamic_cast<const ArrayStore*>(dataset.images().get()) != nullptr;
  const auto bytes = std::make_shared<const Bytes>(in_memory ? read() : run_interruptibly(read));
  if (!in_memory) count_borrowed_read(bytes->size());
  const auto draw = [dataset, index, bytes, key] {
    Sample drawn;
    dataset.draw(index, bytes->view(), Key(key),
                 [&](Canvas& canvas) { drawn = Sample::of(canvas); });
    return drawn;
  };
  if (is_left_to_pillow(bytes->view())) {
    image = run_interruptibly(draw);  // Pillow may hang.
  } else {
    without_gil([&] { image = draw(); });
  }
  return wrap_sample(std::move(image));
}

void bind_dataset(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def_static("concatenate", Dataset::concatenate, "parts"_a)
      .def("subset",
           [](const Dataset& self, const Column<uint64_t>& indices) {
             return self.subset({indices.data(), indices.data() + indices.size()});
           })
      .def("__len__", &Dataset::size)
      .def("identity",
           [](const Dataset& self) { return identity_of(*self.images(), self.labels()); });
}

}  // namespace

std::vector<std::string> strings_of(const std::vector<nb::bytes>& names) {
  std::vector<std::string> strings;
  strings.reserve(names.size());
  for (const nb::bytes& name : names) strings.emplace_back(view_of(name));
  return strings;
}

nb::object wrap_labels(const Labels& labels, Bytes rows) {
  std::vector<size_t> shape = {rows.size() / labels.row_size()};
  shape.insert(shape.end(), labels.shape().begin(), labels.shape().end());
  if (rows.empty()) rows.resize(1);  // NumPy wants an address for no rows too.
  uint8_t* data = rows.data();
  return wrap_array(data, labels.dtype(), shape, owner_of(std::move(rows)));
}

void bind_catalog(nb::module_& module) {
  bind_dataset(module);
  bind_packing(module);
  module.def("chosen_cache",
             [](const nb::bytes& cache) { return python_bytes(chosen_cache(view_of(cache))); });
  module.def("chosen_cache_size", chosen_cache_size);
  nb::class_<Catalog>(module, "Catalog")
      .def_static("of_folder", folder_catalog, "root"_a, "classes"_a.none(), "cache"_a)
      .def_static("of_list", list_catalog, "paths"_a, "labels"_a)
      .def_static("of_array", array_catalog, "images"_a, "labels"_a)
      .def_static("of_shards", shards_catalog, "paths"_a, "image_field"_a, "label_field"_a.none(),
                  "cache"_a, "show"_a.none())
      .def("kind",
           [](const Catalog& self) {
             if (!self.shard_paths.empty()) return self.is_pack ? "pack" : "tars";
             return dynamic_cast<const ArrayStore*>(self.store.get()) ? "array" : "files";
           })
      .def_ro("shrunk_to", &Catalog::shrunk_to)
      .def("__len__", [](const Catalog& self) { return self.store->size(); })
      .def("__getstate__", get_state)
      .def("__setstate__",
           [](Catalog& self, const nb::tuple& state) { new (&self) Catalog(from_state(state)); })
      .def("use_cache", use_cache, "folder"_a, "budget"_a.none())
      .def("cache_counts", cache_counts)
      .def("classes", classes_of)
      .def("labels", all_labels)
      .def("relative_paths",
           [](const Catalog& self) {
             nb::list paths;
             for (uint64_t i = 0; i < self.store->size(); ++i) {
               paths.append(decode_name(self.store->relative_path(i)));
             }
             return paths;
           })
      .def("label",
           [](const Catalog& self, uint64_t index) {
             self.with({}).check_index(index);
             return wrap_labels(self.labels, Bytes(self.labels.row(index)));
           })
      .def(
          "dataset",
          [](Catalog self, const Compose& transform, nb::handle labels, bool exif_transpose) {
            if (!labels.is_none()) self.labels = labels_of(labels);
            return self.with(transform, exif_transpose);
          },
          "transform"_a, "labels"_a.none(), "exif_transpose"_a = false)
      .def("sample", sample, "index"_a, "transform"_a, "key"_a, "exif_transpose"_a = false);
}

}  // namespace stoker

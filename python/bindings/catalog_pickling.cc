// A catalog as plain Python values. Users keep pickles, so the older forms stay readable.
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "catalog.h"
#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/store/identity.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

nb::list list_of_bytes(const std::vector<std::string>& names) {
  nb::list list;
  for (const std::string& name : names) list.append(python_bytes(name));
  return list;
}

std::string string_in(nb::handle bytes) { return std::string(view_of(nb::cast<nb::bytes>(bytes))); }

std::vector<std::string> strings_in(nb::handle list) {
  return strings_of(nb::cast<std::vector<nb::bytes>>(list));
}

// Shards are opened again.
nb::tuple pickle_shards(const Catalog& catalog) {
  const OpenOptions& options = catalog.shard_options;
  const FieldChoice& fields = options.fields;
  return nb::make_tuple(
      "shards", list_of_bytes(catalog.shard_paths), python_bytes(fields.image),
      fields.has_labels ? std::optional(python_bytes(fields.label)) : std::nullopt,
      python_bytes(options.cache), identity_of(*catalog.store, catalog.labels),
      options.classes ? std::optional(list_of_bytes(*options.classes)) : std::nullopt,
      fields.use == FieldChoice::Use::kRecords,
      options.wanted_fields ? std::optional(list_of_bytes(*options.wanted_fields)) : std::nullopt,
      fields.keeps_label_types);
}

Catalog unpickle_shards(const nb::tuple& state) {
  const bool has_labels = !state[3].is_none();
  OpenOptions options = {
      .fields = {string_in(state[2]), has_labels ? string_in(state[3]) : "", has_labels},
      .cache = string_in(state[4]),
      .takes_folders = false};
  if (state.size() > 6 && !state[6].is_none()) options.classes = strings_in(state[6]);
  if (state.size() > 7 && nb::cast<bool>(state[7])) options.fields.use = FieldChoice::Use::kRecords;
  if (state.size() > 8 && !state[8].is_none()) options.wanted_fields = strings_in(state[8]);
  options.fields.keeps_label_types = state.size() > 9 && nb::cast<bool>(state[9]);
  Catalog catalog = shards_catalog(strings_in(state[1]), options, nb::none()).first;
  if (identity_of(*catalog.store, catalog.labels) != nb::cast<uint64_t>(state[5])) {
    throw DataError(
        fmt::format("{}{} other samples than when this dataset was pickled. Open it anew.",
                    printable(catalog.shard_paths[0]),
                    catalog.shard_paths.size() == 1 ? " holds" : " and the shards after it hold"));
  }
  return catalog;
}

// A folder is not listed again, since it may have changed.
nb::tuple pickle(const Catalog& catalog) {
  if (!catalog.shard_paths.empty()) return pickle_shards(catalog);
  const auto& files = dynamic_cast<const FileStore&>(*catalog.store);
  return nb::make_tuple("files", python_bytes(files.root()), python_bytes(files.names().blob()),
                        all_labels(catalog), list_of_bytes(catalog.classes));
}

Catalog unpickle(const nb::tuple& state) {
  if (nb::cast<std::string>(state[0]) == "shards") return unpickle_shards(state);
  return {std::make_shared<FileStore>(string_in(state[1]), NameTable(string_in(state[2]))),
          labels_of(state[3]), strings_in(state[4])};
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

}  // namespace

void bind_pickling(nb::class_<Catalog>& catalog) {
  catalog.def("__getstate__", get_state)
      .def("__setstate__",
           [](Catalog& self, const nb::tuple& state) { new (&self) Catalog(from_state(state)); });
}

}  // namespace stoker

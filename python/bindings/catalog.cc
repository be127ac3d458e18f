#include "catalog.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "records.h"
#include "stoker/dataset/array_store.h"
#include "stoker/dataset/store/identity.h"
#include "stoker/image/pillow.h"
#include "stoker/loader/pipeline/sample.h"
#include "stoker/metrics/thread_usage.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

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

nb::tuple sample(const Catalog& catalog, uint64_t index, const Compose& transform, uint64_t key,
                 bool exif_transpose) {
  const Dataset dataset = catalog.with(transform, exif_transpose);
  std::pair<std::optional<Sample>, Record> decoded;
  dataset.check_index(index);
  // Nothing tells where the caller's epochs begin, and on a local disk the checks cost little.
  if (catalog.shards_are_local) catalog.store->begin_pass();
  // Decoding stays on this thread, which keeps its scratch memory from call to call.
  const auto read = [store = dataset.images(), index] {
    Bytes bytes;
    store->read(index, bytes);
    return bytes;
  };
  const bool in_memory = dynamic_cast<const ArrayStore*>(dataset.images().get()) != nullptr;
  const auto bytes = std::make_shared<const Bytes>(in_memory ? read() : run_interruptibly(read));
  if (!in_memory) count_borrowed_read(bytes->size());
  const auto decode = [dataset, index, bytes, key] {
    std::optional<Sample> image;
    Record record = dataset.decode(index, bytes->view(), Key(key),
                                   [&](Canvas& canvas) { image = Sample::of(canvas); });
    return std::pair(std::move(image), std::move(record));
  };
  if (is_left_to_pillow(bytes->view())) {
    decoded = run_interruptibly(decode);  // Pillow may hang.
  } else {
    without_gil([&] { decoded = decode(); });
  }
  auto& [image, record] = decoded;
  return nb::make_tuple(image ? nb::object(wrap_sample(std::move(*image))) : nb::none(),
                        wrap_record(record));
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

nb::str decode_name(std::string_view name) {
  PyObject* text =
      PyUnicode_DecodeFSDefaultAndSize(name.data(), static_cast<Py_ssize_t>(name.size()));
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

Labels labels_of(nb::handle array) {
  auto shape = nb::cast<std::vector<int64_t>>(array.attr("shape"));
  ensure(!shape.empty(), "labels without an axis");
  shape.erase(shape.begin());
  return {parse_dtype(nb::cast<std::string>(array.attr("dtype").attr("name"))), std::move(shape),
          Bytes(as_bytes(view_of(nb::cast<nb::bytes>(array.attr("tobytes")()))))};
}

nb::object all_labels(const Catalog& catalog) {
  return wrap_labels(catalog.labels, Bytes(catalog.labels.rows()));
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
  nb::class_<Catalog> catalog(module, "Catalog");
  bind_opening(module, catalog);
  bind_pickling(catalog);
  bind_records(catalog);
  catalog
      .def("kind",
           [](const Catalog& self) {
             constexpr std::array kKinds = {"files", "pack", "tars", "tables"};
             if (!self.shard_paths.empty()) return kKinds[static_cast<size_t>(self.shard_kind)];
             return dynamic_cast<const ArrayStore*>(self.store.get()) ? "array" : "files";
           })
      .def_ro("shrunk_to", &Catalog::shrunk_to)
      .def("__len__", [](const Catalog& self) { return self.store->size(); })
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
          "with_labels",
          [](Catalog self, nb::handle labels) {
            self.labels = labels_of(labels);
            return self;
          },
          "labels"_a)
      .def("copy", [](const Catalog& self) { return self; })
      .def("dataset", &Catalog::with, "transform"_a, "exif_transpose"_a = false)
      .def("sample", sample, "index"_a, "transform"_a, "key"_a, "exif_transpose"_a = false);
}

}  // namespace stoker

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>

#include "arrays.h"
#include "catalog.h"
#include "progress.h"
#include "stoker/dataset/pack/pack_folder.h"
#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_summary.h"
#include "stoker/dataset/pack/pack_writer.h"

namespace stoker {
namespace {

using namespace nb::literals;

// `sources` are the folders that the pack must lie outside of.
nb::dict pack_dataset(const Dataset& dataset, const std::vector<nb::bytes>& class_names,
                      const nb::bytes& location, const std::vector<nb::bytes>& sources,
                      const PackOptions& given, nb::handle show) {
  const std::string path(view_of(location));
  std::vector<std::string> classes = strings_of(class_names);
  // The user has assigned targets of another kind.
  if (given.contents.has_label_table && !labels_fit_classes(dataset.labels(), classes.size())) {
    classes.clear();
  }
  PackOptions options = given;
  options.share = launcher_share();

  const auto report = std::make_shared<PackReport>();
  run_with_progress(
      [=, store = dataset.images(), labels = dataset.labels(),
       folders = strings_of(sources)](const ReportProgress& progress) mutable {
        for (const std::string& folder : folders) check_outside_source(path, folder);
        options.on_progress = [&](const PackReport& so_far) {
          progress(so_far.samples, labels.size());
        };
        *report = write_pack(store, labels, classes, path, options);
      },
      options.share.rank == 0 ? show : nb::none());

  nb::dict result;
  result["samples"] = report->samples;
  result["shards"] = report->shards;
  result["bytes"] = report->pack_bytes;
  result["resumed"] = report->resumed;
  result["lossy"] = report->shrunk_to > 0;
  result["bad_files"] = report->problems;
  result["summary"] = summary_of(*report, options, classes.size(), path);
  return result;
}

}  // namespace

void bind_packing(nb::module_& module) {
  nb::class_<PackOptions>(module, "PackOptions")
      .def(
          "__init__",
          [](PackOptions* self, bool keep_original, int short_side, int quality,
             int source_short_side, uint64_t shard_samples, bool keep_bad, int threads,
             int readers) {
            new (self) PackOptions;
            self->encoding = {keep_original, short_side, quality};
            self->source_short_side = source_short_side;
            self->shard_samples = shard_samples;
            self->keep_bad = keep_bad;
            self->threads = threads;
            self->readers = readers;
          },
          "keep_original"_a, "short_side"_a, "quality"_a, "source_short_side"_a, "shard_samples"_a,
          "keep_bad"_a, "threads"_a, "readers"_a)
      .def(
          "choose_fields",
          [](PackOptions& self, const nb::bytes& image, const nb::bytes& label, bool has_table) {
            self.contents = {std::string(view_of(image)), std::string(view_of(label)), has_table};
          },
          "image"_a, "label"_a, "has_label_table"_a)
      .def(
          "keep_labels",
          [](PackOptions& self, const std::vector<nb::bytes>& labels, bool are_text) {
            self.contents.labels = strings_of(labels);
            self.contents.labels_type = are_text ? FieldType::kText : FieldType::kJson;
          },
          "labels"_a, "are_text"_a);
  module.def("write_pack", pack_dataset, "dataset"_a, "classes"_a, "path"_a, "sources"_a,
             "options"_a, "show"_a.none());
}

}  // namespace stoker

#include "replacement.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "stoker/loader/pipeline/bad_file_log.h"

namespace stoker {
namespace {

using namespace nb::literals;

nb::list wrap_bad_files(const std::vector<BadFile>& files) {
  nb::list pairs;
  for (const BadFile& file : files) pairs.append(nb::make_tuple(file.name, file.problem));
  return pairs;
}

}  // namespace

std::shared_ptr<const Replacer> replacer_of(const std::optional<nb::bytes>& candidates) {
  if (!candidates) return nullptr;
  const ByteView bytes = as_bytes(view_of(*candidates));
  std::vector<uint64_t> indices(bytes.size() / sizeof(uint64_t));
  for (size_t i = 0; i < indices.size(); ++i) {
    indices[i] = load<uint64_t>(&bytes[i * sizeof(uint64_t)]);
  }
  return std::make_shared<const Replacer>(std::move(indices));
}

nb::list wrap_replacements(const std::vector<Replacement>& replacements) {
  nb::list rows;
  for (const auto& [row, index, bad_files] : replacements) {
    rows.append(nb::make_tuple(row, index, wrap_bad_files(bad_files)));
  }
  return rows;
}

void bind_replacement(nb::module_& module) {
  nb::class_<BadFileLog>(module, "BadFileLog")
      .def(nb::init<>())
      .def(
          "add",
          [](BadFileLog& self, std::string name, std::string problem) {
            return self.add({std::move(name), std::move(problem)});
          },
          "name"_a, "problem"_a)
      .def("files", [](const BadFileLog& self) { return wrap_bad_files(self.files()); })
      .def("check_share", &BadFileLog::check_share, "dataset_size"_a, "most_share"_a.none());
}

}  // namespace stoker

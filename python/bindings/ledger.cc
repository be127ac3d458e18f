// Fingerprints, and the writing of ledgers.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "catalog.h"
#include "stoker/base/error.h"
#include "stoker/ledger/fingerprint.h"
#include "stoker/ledger/host_facts.h"
#include "stoker/ledger/writer.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;
using ledger::Writer;

using HostArray = nb::ndarray<nb::ro>;
using Numbers = std::vector<uint64_t>;
// A name, a dtype, a shape and the rows' fingerprints.
using FieldTuple = std::tuple<std::string, std::string, Numbers, Numbers>;

ledger::TensorView tensor_view(const HostArray& array) {
  if (array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value) {
    throw UsageError("The core fingerprints only what is in host memory.");
  }
  return {static_cast<const uint8_t*>(array.data()),
          array.itemsize(),
          {array.shape_ptr(), array.ndim()},
          {array.stride_ptr(), array.ndim()}};
}

Numbers fingerprints(const std::vector<HostArray>& arrays) {
  std::vector<ledger::TensorView> views;
  views.reserve(arrays.size());
  for (const HostArray& array : arrays) views.push_back(tensor_view(array));
  Numbers values;
  without_gil([&] {
    for (const ledger::TensorView& view : views) values.push_back(ledger::fingerprint(view));
  });
  return values;
}

Numbers row_fingerprints(const HostArray& array) {
  if (array.ndim() == 0) throw UsageError("A single number has no rows.");
  const ledger::TensorView view = tensor_view(array);
  Numbers values;
  without_gil([&] { values = ledger::row_fingerprints(view); });
  return values;
}

nb::dict host_facts(const std::vector<nb::bytes>& command, const nb::bytes& script) {
  const std::vector<std::string> words = strings_of(command);
  nb::dict facts;
  for (const auto& [key, value] : ledger::host_facts(words, std::string(view_of(script)))) {
    facts[key.c_str()] = python_bytes(value);
  }
  return facts;
}

void set_facts(Writer& writer, const std::map<std::string, nb::bytes>& given) {
  ledger::Facts facts;
  for (const auto& [key, value] : given) facts[key] = view_of(value);
  writer.set_facts(facts);
}

void add_batch(Writer& writer, uint32_t loader, bool background, std::vector<int64_t> indices,
               std::vector<FieldTuple> fields, std::optional<uint32_t> own_rows) {
  ledger::Batch batch{loader, background, std::move(indices), {}, own_rows};
  for (auto& [name, dtype, shape, rows] : fields) {
    batch.fields.push_back({std::move(name), std::move(dtype), std::move(shape), std::move(rows)});
  }
  writer.add_batch(std::move(batch));
}

}  // namespace

void bind_ledger(nb::module_& module) {
  module.def("fingerprints", fingerprints, "arrays"_a);
  module.def("row_fingerprints", row_fingerprints, "array"_a);
  module.def("host_facts", host_facts, "command"_a, "script"_a);

  nb::enum_<ledger::Kind>(module, "LedgerKind")
      .value("INITIAL", ledger::Kind::kInitial)
      .value("GENERATORS", ledger::Kind::kGenerators)
      .value("LOCAL_GRADIENTS", ledger::Kind::kLocalGradients)
      .value("GRADIENTS", ledger::Kind::kGradients)
      .value("PARAMETERS", ledger::Kind::kParameters)
      .value("BUFFERS", ledger::Kind::kBuffers)
      .value("OPTIMIZER_STATE", ledger::Kind::kOptimizerState)
      .value("UNTRAINED", ledger::Kind::kUntrained)
      .value("UNTRAINED_BUFFERS", ledger::Kind::kUntrainedBuffers);

  nb::enum_<ledger::Phase>(module, "LedgerPhase")
      .value("START", ledger::Phase::kStart)
      .value("LOADING", ledger::Phase::kLoading)
      .value("FORWARD", ledger::Phase::kForward)
      .value("BACKWARD", ledger::Phase::kBackward)
      .value("LOOP", ledger::Phase::kLoop)
      .value("EVALUATION", ledger::Phase::kEvaluation);

  nb::enum_<ledger::Ending>(module, "LedgerEnding")
      .value("EXITED", ledger::Ending::kExited)
      .value("STOPPED", ledger::Ending::kStopped)
      .value("FAILED", ledger::Ending::kFailed);

  nb::class_<Writer>(module, "LedgerWriter")
      .def(nb::init<>())
      .def(
          "open",
          [](Writer& self, const nb::bytes& folder, uint32_t rank, uint32_t world_size) {
            self.open(std::string(view_of(folder)), {rank, world_size});
          },
          "folder"_a, "rank"_a, "world_size"_a)
      .def("set_facts", set_facts, "facts"_a)
      .def("add_batch", add_batch, "loader"_a, "background"_a, "indices"_a, "fields"_a,
           "own_rows"_a = nb::none())
      .def("count_evaluation_batch", &Writer::count_evaluation_batch)
      .def(
          "add",
          [](Writer& self, ledger::Kind kind, const std::vector<std::string>& names,
             const Numbers& values) { self.add(kind, names, values); },
          "kind"_a, "names"_a, "values"_a)
      .def(
          "mark",
          [](Writer& self, ledger::Phase phase, const std::vector<std::string>& generators,
             const Numbers& states) { self.mark(phase, generators, states); },
          "phase"_a, "generators"_a, "states"_a)
      .def(
          "finish_step",
          [](Writer& self, uint32_t optimizer, bool full) {
            without_gil([&] { self.finish_step(optimizer, full); });
          },
          "optimizer"_a, "full"_a)
      .def(
          "finish",
          [](Writer& self, ledger::Ending ending, const std::string& weights_sha256,
             const nb::bytes& problem, const ledger::ModuleHashes& untrained) {
            self.finish({ending, weights_sha256, std::string(view_of(problem)), untrained});
          },
          "ending"_a, "weights_sha256"_a, "problem"_a, "untrained"_a = ledger::ModuleHashes());
}

}  // namespace stoker

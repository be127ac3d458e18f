// Seeds, positions and saved states.
#include "stoker/loader/order/position.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "stoker/base/environment.h"
#include "stoker/loader/order/state.h"

namespace stoker {
namespace {

using namespace nb::literals;

using CursorPair = std::pair<uint64_t, uint64_t>;
using PickledPosition =
    std::tuple<CursorPair, CursorPair, std::optional<CursorPair>, bool, uint64_t>;

CursorPair pair_of(Cursor cursor) { return {cursor.epoch, cursor.offset}; }
Cursor cursor_of(CursorPair pair) { return {pair.first, pair.second}; }

PickledPosition pickle_position(const Position& position) {
  const auto& [current, next, restored, chosen, slots] = position.memory();
  return {pair_of(current), pair_of(next),
          restored ? std::optional(pair_of(*restored)) : std::nullopt, chosen, slots};
}

void unpickle_position(Position& position, const PickledPosition& state) {
  const auto& [current, next, restored, chosen, slots] = state;
  new (&position)
      Position({cursor_of(current), cursor_of(next),
                restored ? std::optional(cursor_of(*restored)) : std::nullopt, chosen, slots});
}

void make_state(LoaderState* state, uint64_t epoch, uint64_t delivered, bool shuffle,
                uint64_t dataset_size, uint64_t dataset_identity, std::string sampler,
                uint64_t block_size, uint64_t slots) {
  new (state) LoaderState{{},
                          {epoch, delivered},
                          shuffle,
                          dataset_size,
                          dataset_identity,
                          std::move(sampler),
                          block_size,
                          slots};
}

}  // namespace

void bind_position(nb::module_& module) {
  module.def("environment_seed", [] { return parse_seed(own_variable("STOKER_SEED")); });

  nb::class_<LoaderState>(module, "LoaderState")
      .def("__init__", make_state, "epoch"_a, "delivered"_a, "shuffle"_a, "dataset_size"_a,
           "dataset_identity"_a, "sampler"_a, "block_size"_a, "slots"_a);

  const nb::class_<Position::Ticket> ticket(module, "Ticket");

  nb::class_<Position>(module, "Position")
      .def(nb::init<>())
      .def("__getstate__", pickle_position)
      .def("__setstate__", unpickle_position)
      .def("current", [](const Position& self) { return pair_of(self.current()); })
      .def("slots", [](const Position& self) { return self.memory().slots; })
      .def("complete", &Position::complete, "ticket"_a)
      .def(
          "seek",
          [](Position& self, uint64_t epoch, uint64_t offset) { self.restore({epoch, offset}); },
          "epoch"_a, "offset"_a)
      .def("set_epoch", &Position::set_epoch, "epoch"_a)
      .def(
          "restore",
          [](Position& self, const LoaderState& saved, const LoaderState& own) {
            check_resumable(saved, own);
            self.restore(saved.cursor, saved.slots);
          },
          "saved"_a, "own"_a);
}

}  // namespace stoker

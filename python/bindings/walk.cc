// Schedules, and the requests of a pass.
#include "stoker/loader/order/walk.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"

namespace stoker {
namespace {

using namespace nb::literals;

void make_schedule(Schedule* schedule, uint64_t size, int batch_size, bool shuffle, bool drop_last,
                   std::optional<std::pair<int, int>> shard, Remainder remainder,
                   const std::optional<Column<double>>& weights, bool replacement,
                   uint64_t block_size, bool interleaved, bool pads_first) {
  ScheduleOptions options{batch_size, shuffle, drop_last, std::nullopt, remainder};
  options.block_size = block_size;
  options.interleaved = interleaved;
  options.pads_first = pads_first;
  if (shard) options.shard = Shard{shard->first, shard->second};
  if (weights) {
    options.weighted = std::make_shared<const WeightedDraws>(
        std::vector(weights->data(), weights->data() + weights->size()), size, replacement);
  }
  new (schedule) Schedule(size, options);
}

nb::object fields_of(std::optional<BatchRequest> request) {
  if (!request) return nb::none();
  return nb::make_tuple(wrap_vector(std::move(request->indices), DType::kInt64),
                        wrap_vector(std::move(request->keys), DType::kInt64).attr("view")("uint64"),
                        wrap_vector(std::move(request->valid), DType::kBool), request->key.bits(),
                        request->global_valid, request->runs);
}

nb::tuple keys_from(const Walk& walk, uint64_t first, size_t count, uint64_t step) {
  std::vector<Key> keys(count);
  for (size_t i = 0; i < count; ++i) keys[i] = walk.order().key_at(first + i * step);
  return nb::make_tuple(wrap_vector(std::move(keys), DType::kInt64).attr("view")("uint64"),
                        walk.order().batch_key_at(first).bits());
}

}  // namespace

void bind_walk(nb::module_& module) {
  nb::enum_<Remainder>(module, "Remainder")
      .value("pad", Remainder::kPad)
      .value("fill", Remainder::kFill)
      .value("trim", Remainder::kTrim)
      .value("uneven", Remainder::kUneven);

  nb::class_<Schedule>(module, "Schedule")
      .def("__init__", make_schedule, "size"_a, "batch_size"_a, "shuffle"_a = false,
           "drop_last"_a = false, "shard"_a = nb::none(), "remainder"_a = Remainder::kPad,
           "weights"_a = nb::none(), "replacement"_a = true, "block_size"_a = 0,
           "interleaved"_a = false, "pads_first"_a = false)
      .def("__len__", [](const Schedule& self) { return self.batches_from(0); })
      .def("batches_from", &Schedule::batches_from, "offset"_a)
      .def("slice_of", [](const Schedule& self, uint64_t count) {
        const Schedule::Slice slice = self.slice_of(count);
        return std::pair(slice.first, slice.rows);
      });

  nb::class_<Seed>(module, "Seed")
      .def(
          "__init__",
          [](Seed* self, uint64_t value, uint64_t stream, std::optional<uint64_t> order,
             uint64_t first_epoch) {
            new (self)
                Seed{value, stream, order ? std::optional(Key(*order)) : std::nullopt, first_epoch};
          },
          "value"_a, "stream"_a, "order"_a.none(), "first_epoch"_a);

  // The GIL guards the position, which all of a loader's walks share.
  nb::class_<Walk>(module, "Walk")
      .def(
          "__init__",
          [](Walk* self, const Schedule& schedule, const Seed& seed,
             std::shared_ptr<Position> position) {
            new (self) Walk(schedule, seed, std::move(position));
          },
          "schedule"_a, "seed"_a, "position"_a)
      .def_prop_ro("ticket", [](const Walk& self) { return self.ticket(); })
      .def_prop_ro("epoch", [](const Walk& self) { return self.ticket().start.epoch; })
      .def_prop_ro("offset", [](const Walk& self) { return self.ticket().start.offset; })
      .def_prop_ro("repeats", [](const Walk& self) { return self.ticket().repeats; })
      .def_prop_ro("chosen", [](const Walk& self) { return self.ticket().chosen; })
      .def_prop_ro("sampler_key",
                   [](const Walk& self) { return self.order().sampler_key().bits(); })
      .def_prop_ro("workers_key",
                   [](const Walk& self) { return self.order().workers_key().bits(); })
      .def(
          "workers_key_of",
          [](const Walk& self, uint64_t epoch) {
            return EpochOrder(0, false, self.seed(), epoch).workers_key().bits();
          },
          "epoch"_a)
      .def("keys_from", keys_from, "first"_a, "count"_a, "step"_a)
      .def("request", [](Walk& self) { return fields_of(self.request()); })
      .def("guess", [](Walk& self) { return fields_of(self.guess()); })
      .def("deliver", &Walk::deliver)
      .def("skip", &Walk::skip)
      .def("stop", &Walk::stop)
      .def("end", &Walk::end);
}

}  // namespace stoker

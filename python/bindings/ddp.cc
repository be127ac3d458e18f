// The plan of a global batch's micro-batches.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "stoker/ddp/micro_plan.h"

namespace stoker {
namespace {

using namespace nb::literals;

void make_micro_plan(MicroPlan* plan, const std::vector<std::pair<uint64_t, bool>>& ranks,
                     uint64_t size, bool joins_lone_row) {
  std::vector<RankRows> parts;
  parts.reserve(ranks.size());
  for (const auto& [rows, must_run] : ranks) parts.push_back({rows, must_run});
  new (plan) MicroPlan(std::move(parts), size, joins_lone_row);
}

auto rows_sent_by(const MicroPlan& plan, size_t rank) {
  std::vector<std::pair<uint64_t, uint64_t>> spans;
  for (const Interval span : plan.rows_sent_by(rank)) spans.emplace_back(span.begin, span.end);
  return spans;
}

auto micro_batches_in(const MicroPlan& plan, size_t rank, uint64_t key) {
  std::vector<std::tuple<uint64_t, uint64_t, uint64_t, double, size_t>> planned;
  for (const MicroBatch& one : plan.micro_batches(rank, Key(key))) {
    planned.emplace_back(one.rows.begin, one.rows.end, one.key.bits(), one.weight, one.additions);
  }
  return planned;
}

}  // namespace

void bind_ddp(nb::module_& module) {
  module.def("check_micro_batch_size", check_micro_batch_size, "batch_size"_a, "ranks"_a, "size"_a);

  nb::class_<MicroPlan>(module, "MicroPlan")
      .def("__init__", make_micro_plan, "ranks"_a, "size"_a, "joins_lone_row"_a)
      .def("total_weight", &MicroPlan::total_weight)
      .def("moves_rows", &MicroPlan::moves_rows)
      .def("rows_sent_by", rows_sent_by, "rank"_a)
      .def("micro_batches", micro_batches_in, "rank"_a, "key"_a)
      .def("sum_counts", &MicroPlan::sum_counts)
      .def("levels", &MicroPlan::levels);
}

}  // namespace stoker

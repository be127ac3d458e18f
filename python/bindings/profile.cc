// What `stoker run --profile` does inside a rank and its loaders' workers.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "stoker/profile/profile_recorder.h"

namespace stoker {
namespace {

using namespace nb::literals;

// Times the batches that one fetcher of torch's makes.
struct FetchMeter {
  profile::ProfileBoard& board;
  int worker;
  ThreadUsageMeter usage = {};
};

// Python gives all times, in nanoseconds of time.monotonic_ns(), whose zero need not be Clock's.
struct PythonRecorder : profile::ProfileRecorder {
  PythonRecorder(profile::ProfileBoard& board, int64_t now)
      : ProfileRecorder(board), zero(Clock::now() - std::chrono::nanoseconds(now)) {}

  Clock::time_point at(int64_t time) const { return zero + std::chrono::nanoseconds(time); }

  Clock::time_point zero;
};

struct ProfilePass {
  PythonRecorder& recorder;
  PythonRecorder::Pass pass;
  int64_t asked = 0;
};

void communicate(PythonRecorder& self, std::string_view name, int64_t began, int64_t ended,
                 bool is_wait) {
  self.communicate(watch::op_named(name).value_or(watch::OpKind::kStoreWait), self.at(began),
                   self.at(ended), is_wait);
}

}  // namespace

void bind_profile(nb::module_& module) {
  nb::class_<profile::ProfileBoard>(module, "ProfileBoard")
      .def(nb::init<>())
      .def(
          "__init__",
          [](profile::ProfileBoard* self, int memory) {
            new (self) profile::ProfileBoard(Descriptor(memory));
          },
          "memory"_a)
      .def("memory", [](const profile::ProfileBoard& self) { return self.memory().number(); })
      .def("spans_note", [](const profile::ProfileBoard& self) { return encode(self.spans()); });

  nb::class_<FetchMeter>(module, "FetchMeter")
      .def(nb::init<profile::ProfileBoard&, int>(), "board"_a, "worker"_a, nb::keep_alive<1, 2>())
      .def("start", [](FetchMeter& self) { self.usage.start(); })
      .def("stop", [](FetchMeter& self) {
        self.board.add_batch(self.worker, self.usage.started(), self.usage.stop());
      });

  nb::class_<PythonRecorder>(module, "ProfileRecorder")
      .def(nb::init<profile::ProfileBoard&, int64_t>(), "board"_a, "now"_a, nb::keep_alive<1, 2>())
      .def("communicate", communicate, "name"_a, "began"_a, "ended"_a, "is_wait"_a)
      .def(
          "describe",
          [](PythonRecorder& self, size_t loader, std::string dataset, int workers,
             std::string limit, std::string cause, std::string advice,
             std::optional<ThreadUsage> making) {
            self.describe(loader,
                          {std::move(dataset), workers, std::move(limit), std::move(cause),
                           std::move(advice)},
                          making.value_or(ThreadUsage()));
          },
          "loader"_a, "dataset"_a, "workers"_a, "limit"_a = "", "cause"_a = "", "advice"_a = "",
          "making"_a = nb::none())
      .def("note", [](PythonRecorder& self) {
        const std::optional<profile::RankProfile> seen = self.profile();
        return seen ? encode(*seen) : "";
      });

  nb::class_<ProfilePass>(module, "ProfilePass")
      .def(
          "__init__",
          [](ProfilePass* self, PythonRecorder& recorder, size_t loader) {
            new (self) ProfilePass{recorder, {loader}};
          },
          "recorder"_a, "loader"_a, nb::keep_alive<1, 2>())
      .def("ask", [](ProfilePass& self, int64_t now) { self.asked = now; })
      .def("deliver", [](ProfilePass& self, int64_t now) {
        self.recorder.deliver(self.pass, self.recorder.at(self.asked), self.recorder.at(now));
      });
}

}  // namespace stoker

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
  ProfileBoard& board;
  int worker;
  ThreadUsageMeter effort = {};
};

struct ProfilePass {
  ProfileRecorder& recorder;
  ProfileRecorder::Pass pass;
  Clock::time_point asked = {};
};

// Python's monotonic clock need not be ours, so its times come with its present.
void communicate(ProfileRecorder& self, std::string_view name, int64_t began, int64_t ended,
                 bool is_wait, int64_t now) {
  const Clock::time_point zero = Clock::now() - std::chrono::nanoseconds(now);
  self.communicate(op_named(name).value_or(OpKind::kStoreWait),
                   zero + std::chrono::nanoseconds(began), zero + std::chrono::nanoseconds(ended),
                   is_wait);
}

}  // namespace

void bind_profile(nb::module_& module) {
  nb::class_<ProfileBoard>(module, "ProfileBoard")
      .def(nb::init<>())
      .def(
          "__init__",
          [](ProfileBoard* self, int memory) { new (self) ProfileBoard(Descriptor(memory)); },
          "memory"_a)
      .def("memory", [](const ProfileBoard& self) { return self.memory().number(); })
      .def("spans_note", [](const ProfileBoard& self) { return encode(self.spans()); });

  nb::class_<FetchMeter>(module, "FetchMeter")
      .def(nb::init<ProfileBoard&, int>(), "board"_a, "worker"_a, nb::keep_alive<1, 2>())
      .def("start", [](FetchMeter& self) { self.effort.start(); })
      .def("stop", [](FetchMeter& self) {
        self.board.add_batch(self.worker, self.effort.started(), self.effort.stop());
      });

  nb::class_<ProfileRecorder>(module, "ProfileRecorder")
      .def(nb::init<ProfileBoard&>(), "board"_a, nb::keep_alive<1, 2>())
      .def("communicate", communicate, "name"_a, "began"_a, "ended"_a, "is_wait"_a, "now"_a)
      .def(
          "describe",
          [](ProfileRecorder& self, size_t loader, std::string dataset, int workers,
             std::string limit, std::string cause, std::string advice,
             std::optional<ThreadUsage> making) {
            self.describe(loader,
                          {std::move(dataset), workers, std::move(limit), std::move(cause),
                           std::move(advice)},
                          making.value_or(ThreadUsage()));
          },
          "loader"_a, "dataset"_a, "workers"_a, "limit"_a = "", "cause"_a = "", "advice"_a = "",
          "making"_a = nb::none())
      .def("note", [](ProfileRecorder& self) {
        const std::optional<RankProfile> profile = self.profile();
        return profile ? encode(*profile) : "";
      });

  nb::class_<ProfilePass>(module, "ProfilePass")
      .def(
          "__init__",
          [](ProfilePass* self, ProfileRecorder& recorder, size_t loader) {
            new (self) ProfilePass{recorder, {loader}};
          },
          "recorder"_a, "loader"_a, nb::keep_alive<1, 2>())
      .def("ask", [](ProfilePass& self) { self.asked = Clock::now(); })
      .def("deliver",
           [](ProfilePass& self) { self.recorder.deliver(self.pass, self.asked, Clock::now()); });
}

}  // namespace stoker

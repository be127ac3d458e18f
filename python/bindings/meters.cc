// A loader's counters, and what they come to.
#include "meters.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "stoker/base/error.h"
#include "stoker/loader/advice.h"
#include "stoker/os/mount.h"
#include "stoker/text/text.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

constexpr std::chrono::seconds kCheckStarvationEvery{2};

thread_local Clock::duration time_asleep{};

// Times the Python steps of batches.
class PythonMeter {
 public:
  explicit PythonMeter(const MeterHandle& handle)
      : meter_(handle.meter), lane_(*meter_, WorkMeter::Role::kPython) {}

  void start() {
    asleep_before_ = time_asleep;
    usage_.start();
  }

  void stop(uint64_t samples) {
    const Clock::duration idle = time_asleep - asleep_before_;
    WorkCounters counters;
    counters.python_samples = static_cast<double>(samples);
    counters.python = usage_.stop(idle);
    counters.python_idle_seconds = seconds_of(idle);
    meter_->add(counters);
    meter_->add_requests_of_thread();
    if (lane_) lane_.span("Python", usage_.started() + idle, meter_now(), {{"samples", samples}});
  }

 private:
  const std::shared_ptr<WorkMeter> meter_;
  const WorkMeter::Lane lane_;
  ThreadUsageMeter usage_;
  Clock::duration asleep_before_{};
};

class PythonPass {
 public:
  explicit PythonPass(const std::shared_ptr<LoopMeter>& loop) : loop_(loop), pass_(loop) {}

  // True if the loader is starved, which it looks at only now and then.
  bool ask(double seconds_ago) {
    asked_ = meter_now() -
             std::chrono::round<Clock::duration>(std::chrono::duration<double>(seconds_ago));
    asleep_before_ = time_asleep;
    if (asked_ < next_look_) return false;
    next_look_ = asked_ + kCheckStarvationEvery;
    return is_starved(loop_->recent());
  }

  // `has_slept` says that the whole wait was for another thread, which this one cannot tell.
  void deliver(uint64_t samples, bool has_slept) {
    const Clock::time_point now = meter_now();
    pass_.deliver(asked_, has_slept ? now - asked_ : time_asleep - asleep_before_, now, samples);
  }

 private:
  const std::shared_ptr<LoopMeter> loop_;
  PassMeter pass_;
  Clock::time_point asked_;
  Clock::duration asleep_before_{};
  Clock::time_point next_look_;
};

struct LoopHandle {
  std::shared_ptr<LoopMeter> loop;
};

nb::dict stats_of(const LoopHandle& self, const Setup& setup) {
  const Findings found = diagnose(self.loop->recent(), setup);
  nb::dict stats;
  stats["limit"] = name_of(found.limit);
  stats["waited"] = found.waited;
  stats["cause"] = cause_of(found, setup);
  stats["advice"] = next_step(found, setup);
  stats["message"] = summary_of(found, setup);
  stats["batches"] = static_cast<uint64_t>(found.batches);
  stats["samples"] = static_cast<uint64_t>(found.samples);
  stats["samples_per_second"] = found.samples_per_second;
  stats["wait_seconds"] = found.wait_seconds;
  stats["model_seconds"] = found.model_seconds;
  stats["startup_seconds"] = found.startup_seconds;
  stats["pause_seconds"] = found.pause_seconds;
  stats["seconds_per_read"] = found.seconds_per_read;
  stats["read_bytes_per_second"] = found.read_bytes_per_second;
  stats["bytes_per_sample"] = found.bytes_per_sample;
  stats["requests"] = static_cast<uint64_t>(found.requests.sent);
  stats["throttled_requests"] = static_cast<uint64_t>(found.requests.throttled);
  stats["failed_requests"] = static_cast<uint64_t>(found.requests.failed);
  stats["hedged_requests"] = static_cast<uint64_t>(found.requests.hedged);
  stats["decode_seconds_per_sample"] = found.decode_seconds_per_sample;
  stats["python_seconds_per_sample"] = found.python_seconds_per_sample;
  stats["cache_hit_share"] = setup.has_cache ? std::optional(found.cache_hit_share) : std::nullopt;
  return stats;
}

// Its type, or nothing: also where it is slow to tell, since it may be dead.
std::string remote_file_system(const nb::bytes& path) {
  const auto mount = std::make_shared<Mount>();
  const ThreadGroup thread;
  thread.start("stoker-open",
               [mount, place = std::string(view_of(path))] { *mount = mount_of(place); });
  const bool told = wait_interruptibly([&](auto limit) { return thread.wait(limit); }, 2);
  return told && mount->is_remote() ? printable(mount->type) : "";
}

void bind_setup(nb::module_& module) {
  nb::enum_<Setup::Data>(module, "Data")
      .value("folder", Setup::Data::kFolder)
      .value("list", Setup::Data::kList)
      .value("pack", Setup::Data::kPack)
      .value("tars", Setup::Data::kTars)
      .value("memory", Setup::Data::kMemory)
      .value("python", Setup::Data::kPython);
  nb::class_<Setup::Deferred>(module, "DeferredSetup")
      .def_rw("pixel_share", &Setup::Deferred::pixel_share)
      .def_rw("jpeg_share", &Setup::Deferred::jpeg_share)
      .def_rw("cache_hit_share", &Setup::Deferred::cache_hit_share)
      .def_rw("opens_images", &Setup::Deferred::opens_images)
      .def_rw("reads_ahead", &Setup::Deferred::reads_ahead)
      .def_rw("is_on", &Setup::Deferred::is_on)
      .def_rw("slowest_line", &Setup::Deferred::slowest_line)
      .def_rw("slowest_share", &Setup::Deferred::slowest_share)
      .def_rw("forcing_line", &Setup::Deferred::forcing_line);
  nb::class_<Setup>(module, "Setup")
      .def(nb::init<>())
      .def_rw("data", &Setup::data)
      .def("set_path", [](Setup& self, const nb::bytes& path) { self.path = view_of(path); })
      .def_rw("file_system", &Setup::file_system)
      .def_rw("samples", &Setup::samples)
      .def_rw("shrunk_to", &Setup::shrunk_to)
      .def_rw("image_side", &Setup::image_side)
      .def_rw("has_cache", &Setup::has_cache)
      .def_rw("cache_is_full", &Setup::cache_is_full)
      .def_rw("takes_cache_arguments", &Setup::takes_cache_arguments)
      .def_rw("cache_budget", &Setup::cache_budget)
      .def_rw("shuffles", &Setup::shuffles)
      .def_rw("in_blocks", &Setup::in_blocks)
      .def_rw("batch_size", &Setup::batch_size)
      .def_rw("cpus", &Setup::cpus)
      .def_rw("threads", &Setup::threads)
      .def_rw("python_step", &Setup::python_step)
      .def_rw("python_sampler", &Setup::python_sampler)
      .def_rw("is_stream", &Setup::is_stream)
      .def_rw("is_torchs", &Setup::is_torchs)
      .def_rw("deferred", &Setup::deferred)
      .def_rw("workers", &Setup::workers)
      .def_rw("persistent_workers", &Setup::persistent_workers);
  module.def("remote_file_system", remote_file_system, "path"_a);
}

void bind_work_meter(nb::module_& module) {
  nb::class_<MeterHandle>(module, "WorkMeter")
      .def("__init__",
           [](MeterHandle* self) { new (self) MeterHandle{std::make_shared<WorkMeter>()}; })
      .def(
          "__init__",
          [](MeterHandle* self, const nb::bytes& trace, bool replace, std::string_view process) {
            const auto mode = replace ? TraceFile::Mode::kReplace : TraceFile::Mode::kJoin;
            auto file = std::make_shared<TraceFile>(std::string(view_of(trace)), mode, process);
            new (self) MeterHandle{std::make_shared<WorkMeter>(std::move(file))};
          },
          "trace"_a, "replace"_a, "process"_a)
      .def("flush_trace", [](const MeterHandle& self) { self.meter->flush_trace(); })
      .def(
          "count_cache",
          [](const MeterHandle& self, double hits, double misses) {
            WorkCounters counters;
            counters.cache_hits = hits;
            counters.cache_misses = misses;
            self.meter->add(counters);
          },
          "hits"_a, "misses"_a)
      .def("news",
           [](MeterHandle& self) {
             const WorkCounters before = std::exchange(self.reported, self.meter->total());
             const WorkCounters news = combine(self.reported, before, -1);
             return nb::bytes(&news, sizeof news);
           })
      .def(
          "add_news",
          [](const MeterHandle& self, const nb::bytes& reply) {
            ensure(reply.size() >= sizeof(WorkCounters), "a worker's reply has no counters");
            const auto* end = static_cast<const uint8_t*>(reply.data()) + reply.size();
            self.meter->add(load<WorkCounters>(end - sizeof(WorkCounters)));
          },
          "reply"_a);
  nb::class_<PythonMeter>(module, "PythonMeter")
      .def(nb::init<const MeterHandle&>(), "work"_a)
      .def("start", &PythonMeter::start)
      .def("stop", &PythonMeter::stop, "samples"_a);
  module.def(
      "trace_path_of_rank",
      [](const nb::bytes& path, int rank) {
        return python_bytes(trace_path_of_rank(std::string(view_of(path)), rank));
      },
      "path"_a, "rank"_a);
}

}  // namespace

Asleep::~Asleep() { time_asleep += Clock::now() - started_; }

void bind_meters(nb::module_& module) {
  bind_setup(module);
  bind_work_meter(module);
  module.def(
      "feign_sleep",
      [](double seconds) {
        feign_sleep(std::chrono::round<Clock::duration>(std::chrono::duration<double>(seconds)));
      },
      "seconds"_a);
  nb::class_<ThreadUsage>(module, "ThreadUsage").def(nb::init<>());
  nb::class_<LoopHandle>(module, "LoopMeter")
      .def(
          "__init__",
          [](LoopHandle* self, const MeterHandle& work) {
            new (self) LoopHandle{std::make_shared<LoopMeter>(work.meter)};
          },
          "work"_a)
      .def("python_usage", [](const LoopHandle& self) { return self.loop->recent().work.python; })
      .def("stats", stats_of, "setup"_a);
  nb::class_<PythonPass>(module, "PassMeter")
      .def(
          "__init__",
          [](PythonPass* self, const LoopHandle& loop) { new (self) PythonPass(loop.loop); },
          "loop"_a)
      .def("ask", &PythonPass::ask, "seconds_ago"_a = 0)
      .def("deliver", &PythonPass::deliver, "samples"_a, "has_slept"_a = false);
}

}  // namespace stoker

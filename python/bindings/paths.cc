// Read-ahead and the cache for datasets that open their files by themselves.
#include "paths.h"

#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <unistd.h>

#include "arrays.h"
#include "stoker/loader/read/path_memory.h"
#include "stoker/loader/read/path_reader.h"
#include "stoker/metrics/thread_usage.h"
#include "stoker/remote/botocore_keys.h"
#include "stoker/text/text.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

// The cache, or else a warning.
nb::object open_cache(const nb::bytes& folder, std::optional<uint64_t> budget) {
  const std::string path(view_of(folder));
  try {
    return nb::cast(run_interruptibly([path, budget] {
      auto cache = std::make_shared<SampleCache>(system_files(), path, budget);
      return CacheHandle{std::move(cache), system_files().status(path).id.device};
    }));
  } catch (const IoError& error) {
    return nb::cast(cannot_cache(error, path));
  }
}

class PythonPathReader {
 public:
  PythonPathReader(const CacheHandle* cache, int processes)
      : reader_(std::make_shared<PathReader>(
            cache == nullptr ? PathReader::Options{.processes = processes}
                             : PathReader::Options{cache->cache, cache->device, processes},
            system_files())) {}
  PythonPathReader(const PythonPathReader&) = delete;
  // A forked child may have inherited the reader's lock while it was held.
  ~PythonPathReader() {
    if (process_ == ::getpid()) reader_->cancel();
  }

  PathReader& reader() const { return *reader_; }

  // The bytes, the size and the times of their file, and whether a wait for storage was spared.
  nb::object take(const nb::bytes& path) {
    const auto request = reader_->claim(std::string(view_of(path)));
    if (!request) return nb::none();
    if (!reader_->wait(*request, {})) {
      wait_interruptibly([&](auto limit) { return reader_->wait(*request, limit); });
    }
    const std::optional<PathReader::File> file = PathReader::take(*request);
    if (!file) return nb::none();
    count_borrowed_read(file->bytes.size());
    const FileStamp& stamp = file->stamp;
    return nb::make_tuple(python_bytes(as_text(file->bytes.view())),
                          nb::make_tuple(stamp.size, stamp.modified, stamp.changed),
                          file->was_expected || file->was_cached);
  }

 private:
  std::shared_ptr<PathReader> reader_;
  pid_t process_ = ::getpid();
};

}  // namespace

std::string cannot_cache(const IoError& error, const std::string& folder) {
  return fmt::format(
      "{} So nothing is cached, and each epoch reads the source. Make {} a folder that this user "
      "may write, or choose another cache.",
      error.what(), printable(folder));
}

void bind_paths(nb::module_& module) {
  module.def(
      "set_botocore_python",
      [](const nb::bytes& python) { set_botocore_python(std::string(view_of(python))); },
      "python"_a);

  nb::class_<CacheHandle>(module, "OpenCache")
      .def_static("open", open_cache, "folder"_a, "budget"_a.none())
      .def_prop_ro("budget", [](const CacheHandle& self) { return self.cache->budget(); })
      .def("has_room",
           [](const CacheHandle& self, uint64_t size) { return self.cache->has_room(1, size); });

  using Reader = const PythonPathReader&;
  nb::class_<PythonPathReader>(module, "PathReader")
      .def(nb::init<const CacheHandle*, int>(), "cache"_a.none(), "processes"_a)
      .def("expect",
           [](Reader self, const nb::bytes& path, uint64_t batch) {
             self.reader().expect(std::string(view_of(path)), batch);
           })
      .def("forget_before", [](Reader self, uint64_t batch) { self.reader().forget_before(batch); })
      .def("take", &PythonPathReader::take)
      .def("begin", [](Reader self, uint64_t batch) { self.reader().begin(batch); })
      .def("is_useful", [](Reader self) { return self.reader().is_useful(); });

  nb::class_<PathMemory>(module, "PathMemory")
      .def(nb::init<uint64_t>(), "samples"_a)
      .def("remember", [](PathMemory& self, uint64_t index,
                          const nb::bytes& paths) { self.remember(index, view_of(paths)); })
      .def("recall",
           [](const PathMemory& self, uint64_t index) { return python_bytes(self.recall(index)); });

  nb::class_<BlockMeter>(module, "BlockMeter")
      .def(nb::init<>())
      .def("start", &BlockMeter::start)
      .def("stop", [](BlockMeter& self) { return seconds_of(self.stop()); });
}

}  // namespace stoker

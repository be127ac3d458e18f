#include "stoker/loader/pass.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include <cerrno>

#include "arrays.h"
#include "catalog.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

// By value, because a shared_ptr from Python would bring a deleter that takes the GIL.
struct PoolHandle {
  std::shared_ptr<BufferPool> pool;
};

nb::object wrap_images(ImageStack images, size_t rows) {
  const auto [channels, height, width] = images.shape;
  std::vector<int64_t> strides;
  if (images.format.channels_last) {
    strides = {static_cast<int64_t>(images.shape.elements()), 1, int64_t{width} * channels,
               channels};
  }
  uint8_t* pixels = images.pixels->data();
  return wrap_array(pixels, images.format.dtype,
                    {rows, static_cast<size_t>(channels), static_cast<size_t>(height),
                     static_cast<size_t>(width)},
                    owner_of(std::move(images.pixels)), strides);
}

template <class T>
nb::object wrap_vector(std::vector<T> values, DType dtype) {
  T* data = values.data();
  const size_t size = values.size();
  return wrap_array(data, dtype, {size}, owner_of(std::move(values)));
}

// The GIL guards the position, which all of a loader's passes share. Only waits run without it.
class PythonPass {
 public:
  PythonPass(const Catalog& catalog, const Compose& transform, const Schedule& schedule,
             std::pair<uint64_t, uint64_t> seed, std::shared_ptr<Position> position,
             const PoolHandle& pool, int threads, int prefetch,
             std::optional<std::string_view> dtype, bool channels_last)
      : position_(std::move(position)) {
    PipelineOptions options{.threads = threads, .prefetch = prefetch, .pool = pool.pool};
    if (dtype) options.output.dtype = parse_dtype(*dtype);
    options.output.channels_last = channels_last;
    pass_.emplace(catalog.with(transform), schedule.options(), Seed{seed.first, seed.second},
                  position_, std::move(options));
  }

  ~PythonPass() {
    without_gil([&] { pass_.reset(); });
  }

  bool repeats() const { return pass_->ticket().repeats; }

  nb::object next(double timeout, bool with_info) {
    wait(timeout);
    std::optional<Batch> batch = pass_->next();
    if (!batch) return nb::none();
    nb::list arrays;
    arrays.append(wrap_images(std::move(batch->images), batch->request.size()));
    arrays.append(wrap_labels(pass_->dataset().labels(), std::move(batch->labels)));
    if (with_info) {
      arrays.append(wrap_vector(std::move(batch->request.indices), DType::kInt64));
      arrays.append(wrap_vector(std::move(batch->request.valid), DType::kBool));
    }
    return arrays;
  }

 private:
  void wait(double timeout) {
    if (waiting_) {
      throw UsageError(
          "Two threads called next() on one iterator at once. Guard it with a lock, or give each "
          "its own iterator.");
    }
    // Giving up the GIL for a batch that is ready could cost another thread's whole time slice.
    if (pass_->wait({})) return;
    waiting_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&waiting_,
                                                       [](bool* flag) { *flag = false; });
    if (!wait_interruptibly([&](auto limit) { return pass_->wait(limit); }, timeout)) {
      throw IoError(ETIMEDOUT,
                    fmt::format("DataLoader timed out: no batch within {} seconds. Check "
                                "that the storage answers, or raise timeout.",
                                timeout));
    }
  }

  // Outlives the pass, so that Python's object is released with the GIL.
  std::shared_ptr<Position> position_;
  std::optional<Pass> pass_;
  bool waiting_ = false;
};

}  // namespace

void bind_pass(nb::module_& module) {
  nb::class_<PoolHandle>(module, "BufferPool")
      .def(
          "__init__",
          [](PoolHandle* self, int prefetch) { new (self) PoolHandle{make_buffer_pool(prefetch)}; },
          "prefetch"_a);

  nb::class_<PythonPass>(module, "Pass")
      .def(nb::init<const Catalog&, const Compose&, const Schedule&, std::pair<uint64_t, uint64_t>,
                    std::shared_ptr<Position>, const PoolHandle&, int, int,
                    std::optional<std::string_view>, bool>(),
           "catalog"_a, "transform"_a, "schedule"_a, "seed"_a, "position"_a, "pool"_a, "threads"_a,
           "prefetch"_a, "dtype"_a.none(), "channels_last"_a)
      .def_prop_ro("repeats", &PythonPass::repeats)
      .def("next", &PythonPass::next, "timeout"_a, "with_info"_a);
}

}  // namespace stoker

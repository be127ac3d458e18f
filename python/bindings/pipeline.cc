// Native threads that turn requests into batches, and the memory that those go to.
#include "stoker/loader/pipeline/pipeline.h"

#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cerrno>

#include "arrays.h"
#include "catalog.h"
#include "meters.h"
#include "pictures.h"
#include "records.h"
#include "replacement.h"
#include "stoker/inspect/contact_sheet.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

// By value, because a shared_ptr from Python would bring a deleter that takes the GIL.
struct PoolHandle {
  std::shared_ptr<BufferPool> pool;
  std::shared_ptr<ReadAheadCarryover> carryover = std::make_shared<ReadAheadCarryover>();
  std::shared_ptr<WorkMeter> meter = nullptr;
};

using Runs = std::vector<std::vector<uint64_t>>;
using Stored = std::vector<std::optional<Column<uint8_t>>>;

// The memory of a Python object.
class BorrowedBlock final : public Block {
 public:
  BorrowedBlock(nb::handle owner, const nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig>& bytes)
      : Block(bytes.data(), bytes.size()), owner_(share(owner)) {
    ensure(reinterpret_cast<uintptr_t>(data()) % Bytes::kAlignment == 0, "a supply is not aligned");
  }

  nb::handle owner() const { return owner_.get(); }

 private:
  std::shared_ptr<PyObject> owner_;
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

// Only waits run without the GIL.
class PythonPipeline {
 public:
  PythonPipeline(const Dataset& dataset, const PoolHandle& pool, int threads, int prefetch,
                 std::optional<std::string_view> dtype, bool channels_last, bool stacked,
                 bool decodes, size_t processes, const std::optional<nb::bytes>& substitutes,
                 OutputOptions::Images images)
      : dataset_(dataset) {
    PipelineOptions options{.threads = threads,
                            .prefetch = prefetch,
                            .pool = pool.pool,
                            .head_start = pool.carryover,
                            .decodes = decodes,
                            .meter = pool.meter};
    options.read_budget /= processes;
    options.replacer = replacer_of(substitutes);
    options.output = {dtype ? std::optional(parse_dtype(*dtype)) : std::nullopt, channels_last,
                      stacked, images};
    pipeline_.emplace(dataset, options);
  }

  ~PythonPipeline() {
    without_gil([&] { pipeline_.reset(); });
  }

  bool wants_more() const { return pipeline_->wants_more(); }

  void submit(const Column<int64_t>& indices, const Column<uint64_t>& keys, Runs runs,
              const Stored& stored, const std::vector<int64_t>& substitutes) {
    BatchRequest request = request_of(indices, std::move(runs));
    request.keys = std::vector<Key>(keys.data(), keys.data() + keys.size());
    for (const int64_t index : substitutes) request.substitutes.push_back(position_of(index));
    StoredRows rows(stored.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      if (const auto& bytes = stored[row])
        rows[row].emplace(ByteView(bytes->data(), bytes->size()));
    }
    pipeline_->submit(std::move(request), std::move(rows));
  }

  bool wants_guess() const { return pipeline_->wants_guess(); }

  void expect(const Column<int64_t>& indices, Runs runs, bool certain) {
    pipeline_->expect(request_of(indices, std::move(runs)), certain);
  }

  bool ready() { return pipeline_->wait({}); }

  void wait(double timeout) {
    // Giving up the GIL for a batch that is ready could cost another thread's whole time slice.
    if (ready()) return;
    const Asleep asleep;
    if (!wait_interruptibly([&](auto limit) { return pipeline_->wait(limit); }, timeout)) {
      throw IoError(ETIMEDOUT,
                    fmt::format("DataLoader timed out: no batch within {} seconds. {}Check "
                                "that the storage answers, or raise timeout.",
                                timeout, describe_stall(timeout / 10)));
    }
  }

  nb::tuple take(double timeout) {
    wait(timeout);
    Batch batch = pipeline_->take();
    replacements_ = std::move(batch.replacements);
    records_ = std::move(batch.records);
    const auto* borrowed = dynamic_cast<const BorrowedBlock*>(batch.images.pixels.get());
    const nb::object owner = borrowed != nullptr ? nb::borrow(borrowed->owner()) : nb::none();
    return nb::make_tuple(wrap_images(std::move(batch.images), batch.request.size()),
                          wrap_labels(dataset_.labels(), std::move(batch.labels)), owner);
  }

  nb::list take_samples(double timeout) {
    wait(timeout);
    nb::list samples;
    Batch batch = pipeline_->take();
    replacements_ = std::move(batch.replacements);
    records_ = std::move(batch.records);
    for (Sample& sample : batch.samples) {
      if (sample.picture) {
        samples.append(nb::make_tuple(wrap_picture(std::move(sample.picture)), false));
      } else {
        samples.append(sample.pixels.empty() ? nb::none()
                                             : nb::object(wrap_sample(std::move(sample))));
      }
    }
    return samples;
  }

  nb::list replacements() const { return wrap_replacements(replacements_); }

  nb::list take_records() { return wrap_records(std::exchange(records_, {})); }

  nb::list take_stored(double timeout) {
    wait(timeout);
    nb::list rows;
    for (std::optional<Bytes>& bytes : pipeline_->take_stored()) {
      uint8_t* data = bytes ? bytes->data() : nullptr;
      const size_t size = bytes ? bytes->size() : 0;
      rows.append(size == 0 ? nb::none()
                            : wrap_array(data, DType::kUint8, {size}, owner_of(std::move(*bytes))));
    }
    return rows;
  }

 private:
  // As in a list, a negative index counts from the end.
  uint64_t position_of(int64_t index) const { return index < 0 ? index + dataset_.size() : index; }

  BatchRequest request_of(const Column<int64_t>& indices, Runs runs) const {
    BatchRequest request;
    request.indices.reserve(indices.size());
    for (const int64_t index : std::span(indices.data(), indices.size())) {
      request.indices.push_back(position_of(index));
    }
    request.runs = std::move(runs);
    return request;
  }

  Dataset dataset_;
  std::optional<Pipeline> pipeline_;
  // Both are of the batch that was taken last.
  std::vector<Replacement> replacements_;
  std::vector<Record> records_;
};

nb::bytes sheet_of(const nb::ndarray<const float, nb::ndim<4>, nb::c_contig>& images) {
  const auto side = [&](size_t axis) { return static_cast<int>(images.shape(axis)); };
  const Bytes png =
      inspect::contact_sheet({images.data(), images.size()}, {side(1), side(2), side(3)});
  return nb::bytes(png.data(), png.size());
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  bind_replacement(module);
  nb::class_<PoolHandle>(module, "BufferPool")
      .def(
          "__init__",
          [](PoolHandle* self, int prefetch) { new (self) PoolHandle{make_buffer_pool(prefetch)}; },
          "prefetch"_a)
      .def(
          "count_in", [](PoolHandle& self, const MeterHandle& work) { self.meter = work.meter; },
          "work"_a)
      .def("wants_supply", [](const PoolHandle& self) { return self.pool->wants_supply(); })
      .def(
          "supply",
          [](const PoolHandle& self, nb::handle owner,
             const nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig>& bytes) {
            self.pool->supply(std::make_unique<BorrowedBlock>(owner, bytes));
          },
          "owner"_a, "memory"_a.noconvert());

  nb::enum_<OutputOptions::Images>(module, "Images")
      .value("pixels", OutputOptions::Images::kPixels)
      .value("pictures", OutputOptions::Images::kPictures)
      .value("deferred_pictures", OutputOptions::Images::kDeferredPictures);
  nb::class_<PythonPipeline>(module, "Pipeline")
      .def(nb::init<const Dataset&, const PoolHandle&, int, int, std::optional<std::string_view>,
                    bool, bool, bool, size_t, const std::optional<nb::bytes>&,
                    OutputOptions::Images>(),
           "dataset"_a, "pool"_a, "threads"_a, "prefetch"_a, "dtype"_a = nb::none(),
           "channels_last"_a = false, "stacked"_a = true, "decodes"_a = true, "processes"_a = 1,
           "substitutes"_a = nb::none(), "images"_a = OutputOptions::Images::kPixels)
      .def("wants_more", &PythonPipeline::wants_more)
      .def("submit", &PythonPipeline::submit, "indices"_a, "keys"_a, "runs"_a = nb::tuple(),
           "stored"_a = nb::tuple(), "substitutes"_a = nb::tuple())
      .def("wants_guess", &PythonPipeline::wants_guess)
      .def("expect", &PythonPipeline::expect, "indices"_a, "runs"_a = nb::tuple(),
           "certain"_a = false)
      .def("replacements", &PythonPipeline::replacements)
      .def("ready", &PythonPipeline::ready)
      .def("wait", &PythonPipeline::wait, "timeout"_a)
      .def("take", &PythonPipeline::take, "timeout"_a)
      .def("take_samples", &PythonPipeline::take_samples, "timeout"_a)
      .def("take_records", &PythonPipeline::take_records)
      .def("take_stored", &PythonPipeline::take_stored, "timeout"_a);

  module.def("lies_in_shards", [](const Dataset& dataset, uint64_t index) {
    dataset.check_index(index);
    return dataset.images()->extent(index).has_value();
  });
  module.def("name_of", [](const Dataset& dataset, uint64_t index) {
    dataset.check_index(index);
    return dataset.images()->name(index);
  });

  module.def("contact_sheet", sheet_of, "images"_a);
}

}  // namespace stoker

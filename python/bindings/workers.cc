#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "meters.h"
#include "stoker/loader/workers/worker_pool.h"
#include "stoker/loader/workers/worker_port.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/file_offsets.h"
#include "stoker/os/pages.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

using Part = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

nb::object wrap_part(ReplyPart part) {
  return wrap_array(part.bytes.data(), DType::kUint8, {part.bytes.size()},
                    owner_of(std::move(part.owner)));
}

nb::object wrap_body(const Bytes& body) { return nb::bytes(body.data(), body.size()); }

bool wait_for_reply(WorkerPool& pool, double timeout) {
  // Giving up the GIL for a reply that is there could cost another thread's whole time slice.
  if (pool.wait({})) return true;
  const Asleep asleep;
  return wait_interruptibly([&](auto limit) { return pool.wait(limit); }, timeout);
}

nb::object take(WorkerPool& pool) {
  std::optional<Reply> reply = pool.take();
  if (!reply) return nb::none();
  nb::list parts;
  for (ReplyPart& part : reply->parts) parts.append(wrap_part(std::move(part)));
  return nb::make_tuple(wrap_body(reply->body), parts);
}

void bind_pool(nb::module_& module) {
  nb::class_<WorkerPool>(module, "WorkerPool")
      .def(nb::init<>())
      .def(
          "adopt",
          [](WorkerPool& pool, pid_t process, int socket) {
            pool.adopt(process, Descriptor(socket));
          },
          "process"_a, "socket"_a)
      .def(
          "notify",
          [](WorkerPool& pool, size_t worker, const nb::bytes& notice) {
            pool.notify(worker, as_bytes(view_of(notice)));
          },
          "worker"_a, "notice"_a)
      .def(
          "submit",
          [](WorkerPool& pool, size_t worker, const nb::bytes& task) {
            return pool.submit(worker, as_bytes(view_of(task)));
          },
          "worker"_a, "task"_a)
      .def("ready", [](WorkerPool& pool) { return pool.wait({}); })
      .def("wait", &wait_for_reply, "timeout"_a)
      .def("take", &take)
      .def("cancel", &WorkerPool::cancel)
      .def("first_dead", &WorkerPool::first_dead)
      .def("place_of", &WorkerPool::place_of, "worker"_a)
      .def("wait_for_idle_workers",
           [](WorkerPool& pool) { without_gil([&] { pool.wait_for_idle_workers(); }); })
      .def("stop", [](WorkerPool& pool) { without_gil([&] { pool.stop(); }); })
      .def_static("wait_for_stopped", [] { wait_interruptibly(WorkerPool::wait_for_stopped, 0); });
}

// A port keeps the GIL except in receive(), so that any thread of a collate_fn may allocate.
void bind_port(nb::module_& module) {
  nb::class_<WorkerPort>(module, "WorkerPort")
      .def(
          "__init__",
          [](WorkerPort* self, int socket) { new (self) WorkerPort(Descriptor(socket)); },
          "socket"_a)
      .def("has_message", &WorkerPort::has_message)
      .def("receive",
           [](WorkerPort& port) -> nb::object {
             std::optional<WorkerPort::Message> message;
             without_gil([&] { message = port.receive(); });
             if (!message) return nb::none();
             return nb::make_tuple(message->ticket, wrap_body(message->body));
           })
      .def("work_on", &WorkerPort::work_on)
      .def(
          "allocate",
          [](WorkerPort& port, size_t size) {
            const std::shared_ptr<SharedPages> pages = port.allocate(size);
            return wrap_part({pages->bytes().first(size), pages});
          },
          "size"_a)
      .def(
          "reply",
          [](WorkerPort& port, uint64_t ticket, const nb::bytes& body,
             const std::vector<Part>& parts) {
            std::vector<ByteView> views;
            views.reserve(parts.size());
            for (const Part& part : parts) views.emplace_back(part.data(), part.size());
            port.reply(ticket, as_bytes(view_of(body)), views);
          },
          "ticket"_a, "body"_a, "parts"_a);
}

}  // namespace

void bind_workers(nb::module_& module) {
  bind_pool(module);
  bind_port(module);
  module.def("end_with", &end_with, "owner"_a);
  module.def("unshare_file_offsets", &unshare_file_offsets, "writable"_a);
  module.def("keep_freed_memory", &keep_freed_memory);
  module.def("rank_cpus", &rank_cpus);
}

}  // namespace stoker

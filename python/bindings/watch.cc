// A rank's journal, for `stoker run`.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "bindings.h"
#include "stoker/base/environment.h"
#include "stoker/base/error.h"
#include "stoker/math/random.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/launcher.h"
#include "stoker/text/text.h"
#include "stoker/watch/mpi/interposer.h"
#include "stoker/watch/rank/journal.h"

namespace stoker {
namespace {

using namespace nb::literals;
using watch::EventType;
using watch::ThreadKind;

// The GIL guards it.
class RankJournal {
 public:
  const std::shared_ptr<watch::Journal>& shared() const { return shared_; }
  int descriptor() const { return journal_.memory().number(); }
  // A forked process shares the memory, and must leave it alone.
  void disown() { is_ours_ = false; }

  void write(EventType type, uint64_t number = 0, ByteView body = {}, ByteView more = {}) {
    if (is_ours_) journal_.write(type, number, body, more);
  }
  void beat() { journal_.beat(); }
  uint64_t latest_call() { return journal_.latest_call(); }

  uint32_t intern(const nb::str& text) { return is_ours_ ? journal_.intern(text_of(text)) : 0; }

  void join(const nb::str& world, int32_t rank, int32_t size, uint32_t site) {
    write(EventType::kJoin, site, watch::bytes_of(Place{rank, size}), as_bytes(text_of(world)));
  }
  void joined(int32_t rank, int32_t size, std::string_view framework) {
    groups_ = 0;
    write(EventType::kJoined, journal_.intern(framework), watch::bytes_of(Place{rank, size}));
  }

  uint32_t add_group(std::string_view name, std::string_view backend,
                     const std::vector<int32_t>& members, bool on_device) {
    const watch::GroupRecord record{journal_.intern(name), journal_.intern(backend),
                                    on_device ? 1U : 0U};
    const watch::RankList list = watch::RankList::of(members);
    write(EventType::kGroup, 0, watch::bytes_of(record), raw_rows(list.runs));
    return groups_++;
  }

  uint64_t call(uint32_t group, uint32_t kind, int64_t elements, std::string_view dtype,
                int32_t peer, int32_t tag, int32_t reduce_op, uint64_t stream,
                std::pair<uint32_t, uint32_t> origin) {
    return journal_.call({elements, stream, group, kind, journal_.intern(dtype), origin.first, peer,
                          tag, reduce_op, on_main_thread(), origin.second});
  }

  void wait(uint64_t operation, bool is_timed) {
    write(is_timed ? EventType::kTimedWait : EventType::kWait, operation,
          watch::bytes_of(on_main_thread()));
  }

  void threads(const std::vector<std::tuple<uint64_t, nb::str, ThreadKind>>& threads) {
    std::vector<watch::ThreadRecord> records;
    for (const auto& [thread, name, kind] : threads) {
      const bool is_named = kind != ThreadKind::kHarmless;
      records.push_back({thread, is_named ? journal_.intern(text_of(name)) : 0, kind});
    }
    write(EventType::kThreads, 0, raw_rows(records));
  }

  // A name that is not UTF-8 gets its own bytes back.
  static std::string text_of(nb::handle text) {
    PyObject* encoded = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
    if (encoded == nullptr) PyErr_Clear();
    const auto bytes = encoded != nullptr
                           ? nb::steal<nb::bytes>(encoded)
                           : nb::cast<nb::bytes>(text.attr("encode")("utf-8", "backslashreplace"));
    return {bytes.c_str(), bytes.size()};
  }

 private:
  uint32_t on_main_thread() const { return PyThread_get_thread_ident() == main_thread_ ? 1 : 0; }

  const std::shared_ptr<watch::Journal> shared_ = std::make_shared<watch::Journal>();
  watch::Journal& journal_ = *shared_;
  const uint64_t main_thread_ =
      nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  bool is_ours_ = true;
  uint32_t groups_ = 0;
};

// Equal for two stacks that stand at the same instructions of the same code objects.
uint64_t stack_key(nb::handle innermost) {
  uint64_t key = 0;
  for (nb::object held = nb::borrow(innermost); held.is_valid() && PyFrame_Check(held.ptr());) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
#if PY_VERSION_HEX >= 0x030b0000
    const int instruction = PyFrame_GetLasti(frame);
#else
    const int instruction = frame->f_lasti;
#endif
    key = Key(key).child(reinterpret_cast<uintptr_t>(code.ptr())).child(instruction).bits();
    held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return key;
}

void bind_mpi(nb::module_& module) {
  using watch::mpi::Recorder;
  nb::class_<Recorder>(module, "MpiRecorder")
      .def_static(
          "interpose",
          [](const nb::bytes& client, const RankJournal& journal) -> Recorder& {
            return watch::mpi::interpose(client.c_str(), journal.shared());
          },
          nb::rv_policy::reference)
      .def("has_joined", &Recorder::has_joined)
      .def("distrust", &Recorder::distrust)
      .def("stop", &Recorder::stop)
      .def("take_remarks", [](Recorder& self) {
        watch::mpi::look_for_other_callers();
        std::vector<std::string> remarks = self.take_remarks();
        for (std::string& remark : remarks) remark = printable(remark);
        return remarks;
      });
}

std::pair<int32_t, int32_t> pair_of(std::optional<Place> place) {
  return place ? std::pair(place->rank, place->world_size) : std::pair(-1, 0);
}

}  // namespace

void bind_watch(nb::module_& module) {
  module.def("launcher_place", [] { return pair_of(launcher_place(own_variable)); });
  module.def("torch_launcher_place",
             [] { return pair_of(place_by(Launcher::kTorch, own_variable)); });
  module.def("broken_torch_place", [] { return broken_torch_place(own_variable); });
  module.def("note_process_group", note_process_group, "size"_a);

  module.def("stack_key", stack_key, "frame"_a.none());
  nb::enum_<watch::Purpose>(module, "Purpose", nb::is_arithmetic())
      .value("OTHER", watch::Purpose::kOther)
      .value("GRADIENTS", watch::Purpose::kGradients)
      .value("BUFFERS", watch::Purpose::kBuffers)
      .value("LOGGED_VALUE", watch::Purpose::kLoggedValue)
      .value("SET_ELEMENT", watch::Purpose::kSetElement);
  nb::enum_<ThreadKind>(module, "ThreadKind")
      .value("HARMLESS", ThreadKind::kHarmless)
      .value("FREE", ThreadKind::kFree)
      .value("IN_TORCH", ThreadKind::kInTorch);

  using Self = RankJournal;
  nb::class_<Self>(module, "Journal")
      .def(nb::init<>())
      .def_static(
          "kind_named",
          [](std::string_view name) { return static_cast<int>(watch::op_named(name).value()); })
      .def_prop_ro("descriptor", &Self::descriptor)
      .def("disown", &Self::disown)
      .def("beat", &Self::beat)
      .def("latest_call", &Self::latest_call)
      .def("intern", &Self::intern)
      .def("batch",
           [](Self& self, uint32_t site, uint32_t position, bool is_last) {
             self.write(EventType::kBatch, site,
                        watch::bytes_of(watch::BatchRecord{position, is_last ? 1U : 0U}));
           })
      .def("backward",
           [](Self& self, bool is_local) { self.write(EventType::kBackward, is_local ? 1 : 0); })
      .def("new_group", [](Self& self) { self.write(EventType::kNewGroup); })
      .def("join", &Self::join)
      .def("joined", &Self::joined)
      .def("leave", [](Self& self) { self.write(EventType::kLeave); })
      .def("add_group", &Self::add_group)
      .def("uncount", [](Self& self, uint32_t group) { self.write(EventType::kUncount, group); })
      .def("call", &Self::call)
      .def("returned",
           [](Self& self, uint64_t operation, bool blocks_stream) {
             self.write(blocks_stream ? EventType::kSyncReturn : EventType::kReturn, operation);
           })
      .def("refused",
           [](Self& self, uint64_t operation, bool was_posted) {
             self.write(was_posted ? EventType::kFail : EventType::kWithdraw, operation);
           })
      .def("wait", &Self::wait)
      .def("wait_over",
           [](Self& self, uint64_t operation) { self.write(EventType::kWaitOver, operation); })
      .def("end",
           [](Self& self, uint64_t operation, bool has_failed) {
             self.write(has_failed ? EventType::kFail : EventType::kDone, operation);
           })
      .def(
          "backlog",
          [](Self& self, uint32_t group, uint64_t latest, std::optional<uint32_t> count) {
            self.write(EventType::kBacklog, 0,
                       watch::bytes_of(watch::BacklogRecord{
                           latest, group, count.value_or(watch::BacklogRecord::kUnknown)}));
          },
          "group"_a, "latest"_a, "count"_a.none())
      .def("threads", &Self::threads)
      .def("go_blind", [](Self& self, const nb::str& reason) {
        self.write(EventType::kBlind, 0, as_bytes(Self::text_of(reason)));
      });
  bind_mpi(module);
}

}  // namespace stoker

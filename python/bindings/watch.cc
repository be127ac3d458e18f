// A rank's journal, for `stoker run`.
#include <fmt/format.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <unordered_map>

#include "bindings.h"
#include "stoker/base/environment.h"
#include "stoker/base/error.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/launcher.h"
#include "stoker/watch/rank/journal.h"

namespace stoker {
namespace {

using namespace nb::literals;
using watch::EventType;
using watch::ThreadKind;

// The GIL guards it. No method lets go of the GIL, but `name_file` may.
class RankJournal {
 public:
  // `name_file` gives a path's name for the user, and its merit: 0 for a file never to name, and
  // kUsersOwn for one of the user's.
  explicit RankJournal(nb::callable name_file)
      : name_file_(std::move(name_file)),
        main_thread_(nb::cast<uint64_t>(
            nb::module_::import_("threading").attr("main_thread")().attr("ident"))) {}

  int descriptor() const { return journal_.memory().number(); }
  // A forked process shares the memory, and must leave it alone.
  void disown() { is_ours_ = false; }

  void write(EventType type, uint64_t number = 0, ByteView body = {}, ByteView more = {}) {
    if (is_ours_) journal_.write(type, number, body, more);
  }
  void beat() { journal_.beat(); }
  uint64_t latest_call() { return journal_.latest_call(); }

  void join(const nb::str& world, int32_t rank, int32_t size) {
    write(EventType::kJoin, site(), watch::bytes_of(Place{rank, size}), as_bytes(text_of(world)));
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
                int32_t peer, int32_t tag, int32_t reduce_op, uint64_t stream) {
    return journal_.call({elements, stream, group, kind, journal_.intern(dtype), site(), peer, tag,
                          reduce_op, on_main_thread()});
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
  static constexpr int kUsersOwn = 2;
  static constexpr size_t kMostCodes = 1 << 16;

  struct Code {
    nb::object owner;  // so that no other takes its address
    std::string file;
    int merit = 0;
    std::map<int, uint32_t> sites{};
  };

  uint32_t on_main_thread() const { return PyThread_get_thread_ident() == main_thread_ ? 1 : 0; }

  Code* code_of(PyFrameObject* frame) {
    nb::object owner = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const PyObject* key = owner.ptr();
    if (const auto found = codes_.find(key); found != codes_.end()) return &found->second;
    if (codes_.size() >= kMostCodes) return nullptr;
    const nb::object named = name_file_(owner.attr("co_filename"));
    Code code{std::move(owner), text_of(named[0]), nb::cast<int>(named[1])};
    return &codes_.emplace(key, std::move(code)).first->second;
  }

  // The innermost line of the user's, or else of a library's.
  uint32_t site() {
    Code* best = nullptr;
    int line = 0;
    nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    while (held.is_valid() && (best == nullptr || best->merit < kUsersOwn)) {
      auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
      Code* code = code_of(frame);
      if (code != nullptr && code->merit > (best == nullptr ? 0 : best->merit)) {
        best = code;
        line = PyFrame_GetLineNumber(frame);
      }
      held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
    }
    if (best == nullptr) return 0;
    uint32_t& text = best->sites[line];
    if (text == 0) text = journal_.intern(fmt::format("{}:{}", best->file, line));
    return text;
  }

  watch::Journal journal_;
  nb::callable name_file_;
  const uint64_t main_thread_;
  bool is_ours_ = true;
  uint32_t groups_ = 0;
  std::unordered_map<const PyObject*, Code> codes_;
};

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

  nb::enum_<ThreadKind>(module, "ThreadKind")
      .value("HARMLESS", ThreadKind::kHarmless)
      .value("FREE", ThreadKind::kFree)
      .value("IN_TORCH", ThreadKind::kInTorch);

  using Self = RankJournal;
  nb::class_<Self>(module, "Journal")
      .def(nb::init<nb::callable>(), "name_file"_a)
      .def_static(
          "kind_named",
          [](std::string_view name) { return static_cast<int>(watch::op_named(name).value()); })
      .def_prop_ro("descriptor", &Self::descriptor)
      .def("disown", &Self::disown)
      .def("beat", &Self::beat)
      .def("latest_call", &Self::latest_call)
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
      .def("backlog",
           [](Self& self, uint32_t group, uint64_t latest, uint32_t count) {
             self.write(EventType::kBacklog, 0,
                        watch::bytes_of(watch::BacklogRecord{latest, group, count}));
           })
      .def("threads", &Self::threads)
      .def("go_blind", [](Self& self, const nb::str& reason) {
        self.write(EventType::kBlind, 0, as_bytes(Self::text_of(reason)));
      });
}

}  // namespace stoker

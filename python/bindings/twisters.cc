// Seeding a Mersenne Twister through its library takes longer than a small sample does, so this
// writes the state in place. No layout is public: each is used only if it holds the state that
// the library itself reports.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "bindings.h"
#include "stoker/base/error.h"
#include "stoker/math/random_words.h"
#include "stoker/math/twister.h"

namespace stoker {
namespace {

using namespace nb::literals;

constexpr size_t kWords = kTwisterWords;
using Words = std::array<uint32_t, kWords>;

struct PythonRandom {
  PyObject head;
  int position;
  Words words;
};

struct NumpyState {
  Words words;
  int position;
};

struct TorchState {
  uint64_t seed;
  int left;
  bool is_seeded;
  uint32_t next;
  Words words;
  // The spare normal deviates: an optional float and an optional double.
  alignas(8) std::array<uint8_t, 24> spares;
};

// The bytes of an object after its header.
std::string_view body_of(nb::handle object) {
  return std::string_view(reinterpret_cast<const char*>(object.ptr()),
                          Py_TYPE(object.ptr())->tp_basicsize)
      .substr(sizeof(PyObject));
}

// NumPy's global RandomState. Giving it a bit generator drops its spare normal deviate, but is
// slow, and is needless while the object's bytes are what the last such call left.
class NumpyGlobal {
 public:
  explicit NumpyGlobal(nb::handle bit_generator) : bit_generator_(nb::borrow(bit_generator)) {
    const nb::module_ mtrand = nb::module_::import_("numpy.random.mtrand");
    set_bit_generator_ = mtrand.attr("set_bit_generator");
    global_ = mtrand.attr("rand").attr("__self__");
    const nb::object trial = mtrand.attr("RandomState")(0);
    const std::string before(body_of(trial));
    trial.attr("standard_normal")();
    shows_spare_ = global_.type().is(trial.type()) && body_of(trial) != before;
  }

  void reset() {
    if (shows_spare_ && body_of(global_) == after_reset_) return;
    set_bit_generator_(bit_generator_);
    after_reset_ = body_of(global_);
  }

 private:
  nb::object bit_generator_;
  nb::object set_bit_generator_;
  nb::object global_;
  bool shows_spare_;
  std::string after_reset_;
};

template <class State>
bool holds(const State& state, const std::vector<uint32_t>& reported) {
  return reported.size() == kWords + 1 &&
         std::equal(state.words.begin(), state.words.end(), reported.begin()) &&
         static_cast<uint32_t>(state.position) == reported.back();
}

// A random.Random and a numpy.random.MT19937.
class Twisters {
 public:
  // A state is the words and then the position.
  static std::optional<Twisters> open(nb::handle python, const std::vector<uint32_t>& python_state,
                                      nb::handle numpy, const std::vector<uint32_t>& numpy_state) {
    if (static_cast<size_t>(Py_TYPE(python.ptr())->tp_basicsize) < sizeof(PythonRandom)) return {};
    // NumPy's bitgen_t begins with a pointer to the state.
    void* generator = PyCapsule_GetPointer(numpy.attr("capsule").ptr(), "BitGenerator");
    if (generator == nullptr) throw nb::python_error();
    Twisters twisters(python, numpy);
    twisters.python_ = reinterpret_cast<PythonRandom*>(python.ptr());
    twisters.numpy_ = *static_cast<NumpyState**>(generator);
    if (!holds(*twisters.python_, python_state) || !holds(*twisters.numpy_, numpy_state)) return {};
    return twisters;
  }

  // Also makes the MT19937 NumPy's global bit generator, with no spare normal deviate.
  void seed(uint64_t key) {
    Random random{Key(key)};
    draw_words(random, python_->words);
    draw_words(random, numpy_->words);
    python_->position = numpy_->position = 0;
    numpy_global_.reset();
  }

  // Drawing and seeding through the libraries both leave the position above 0.
  bool untouched() const { return python_->position == 0 && numpy_->position == 0; }

 private:
  Twisters(nb::handle python, nb::handle numpy)
      : python_owner_(nb::borrow(python)), numpy_global_(numpy) {}

  nb::object python_owner_;
  NumpyGlobal numpy_global_;
  PythonRandom* python_ = nullptr;
  NumpyState* numpy_ = nullptr;
};

// A torch.Generator of the CPU. Its seeding is one long chain of multiplications, so this is
// quicker only for seeds that it is told of beforehand, which it expands side by side.
class TorchTwister {
 public:
  // Finds the state in a new generator of the same kind, and leaves `generator` as it is.
  static std::optional<TorchTwister> open(nb::handle generator) {
    constexpr uint64_t kTrialSeed = 0x1f83d9ab'fb41bd6b;
    constexpr size_t kLargestOffset = 256;
    if (!nb::hasattr(generator, "_cdata")) return {};
    const nb::object trial = generator.type()("cpu").attr("manual_seed")(kTrialSeed);
    TorchTwister twister;
    expand_seeds(std::array{static_cast<uint32_t>(kTrialSeed)}, *twister.expanded_);
    for (size_t offset = 0; offset <= kLargestOffset; offset += alignof(TorchState)) {
      const TorchState& state = *state_of(trial, offset);
      if (state.seed != kTrialSeed) continue;
      if (state.left != 1 || state.next != 0 || state.words != twister.expanded_->front()) break;
      twister.manual_seed_ = generator.attr("manual_seed");
      twister.state_ = state_of(generator, offset);
      if (twister.state_->seed != nb::cast<uint64_t>(generator.attr("initial_seed")())) break;
      return twister;
    }
    return {};
  }

  // The seeds of the next calls, of which only the low 32 bits matter. Others may come in between.
  void expect(const std::vector<uint64_t>& seeds) {
    constexpr size_t kFewestWorthExpanding = 3;
    const size_t rest = seeds.size() % kSeedsAtOnce;
    expected_.resize(seeds.size() - (rest < kFewestWorthExpanding ? rest : 0));
    std::copy_n(seeds.begin(), expected_.size(), expected_.begin());
    used_ = 0;
  }

  // Does what the generator's manual_seed does, but without its lock. That cannot send another
  // thread's draw past the last word, since `left` and `next` only fall.
  void seed(uint64_t seed) {
    const Words* const words = take_expected(static_cast<uint32_t>(seed));
    if (words == nullptr || state_->spares != no_spares_) {
      manual_seed_(seed);
      no_spares_ = state_->spares;
      return;
    }
    state_->seed = seed;
    state_->left = 1;
    state_->next = 0;
    state_->words = *words;
  }

 private:
  static TorchState* state_of(nb::handle generator, size_t offset) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<TorchState*>(nb::cast<uintptr_t>(generator.attr("_cdata")) + offset);
  }

  // Null if the seed is not the next that is expected.
  const Words* take_expected(uint32_t seed) {
    if (used_ == expected_.size() || expected_[used_] != seed) return nullptr;
    if (used_ % kSeedsAtOnce == 0) {
      expand_seeds({&expected_[used_], std::min(kSeedsAtOnce, expected_.size() - used_)},
                   *expanded_);
    }
    return &(*expanded_)[used_++ % kSeedsAtOnce];
  }

  nb::object manual_seed_;  // keeps the generator alive
  TorchState* state_ = nullptr;
  std::optional<std::array<uint8_t, 24>> no_spares_;  // as manual_seed last left them
  std::vector<uint32_t> expected_;
  size_t used_ = 0;  // of expected_
  std::unique_ptr<SeededWords> expanded_ = std::make_unique<SeededWords>();
};

// What Twisters::seed writes, for where it cannot be used.
std::vector<std::vector<uint32_t>> twister_words(uint64_t key) {
  Random random{Key(key)};
  std::vector<std::vector<uint32_t>> both;
  for (int generator = 0; generator < 2; ++generator) {
    Words words;
    draw_words(random, words);
    both.emplace_back(words.begin(), words.end());
  }
  return both;
}

// Whether drawing numbers, and not seeding, has taken a Twister from one state to the other.
bool drawn_from(const std::vector<uint32_t>& earlier, const std::vector<uint32_t>& later) {
  ensure(earlier.size() >= kWords && later.size() >= kWords, "a Twister's state is too short");
  return twister_reaches(std::span(earlier).first<kWords>(), std::span(later).first<kWords>());
}

}  // namespace

void bind_twisters(nb::module_& module) {
  nb::class_<Twisters>(module, "Twisters")
      .def_static("open", &Twisters::open, "python"_a, "python_state"_a, "numpy"_a, "numpy_state"_a)
      .def("seed", &Twisters::seed)
      .def("untouched", &Twisters::untouched);
  nb::class_<TorchTwister>(module, "TorchTwister")
      .def_static("open", &TorchTwister::open, "generator"_a)
      .def("expect", &TorchTwister::expect)
      .def("seed", &TorchTwister::seed);
  module.def("drawn_from", &drawn_from, "earlier"_a, "later"_a);
  module.def("twister_words", &twister_words, "key"_a);
}

}  // namespace stoker

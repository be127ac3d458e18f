// Seeding a Mersenne Twister through its library takes longer than a small sample does, so this
// writes the state in place. Neither layout is public: each is used only if it holds the state
// that the library itself reports.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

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
    Twisters twisters;
    twisters.owners_ = nb::make_tuple(python, numpy);
    twisters.python_ = reinterpret_cast<PythonRandom*>(python.ptr());
    twisters.numpy_ = *static_cast<NumpyState**>(generator);
    if (!holds(*twisters.python_, python_state) || !holds(*twisters.numpy_, numpy_state)) return {};
    return twisters;
  }

  void seed(uint64_t key) {
    Random random{Key(key)};
    draw_words(random, python_->words);
    draw_words(random, numpy_->words);
    python_->position = numpy_->position = 0;
  }

  // Drawing and seeding through the libraries both leave the position above 0.
  bool untouched() const { return python_->position == 0 && numpy_->position == 0; }

 private:
  nb::object owners_;
  PythonRandom* python_ = nullptr;
  NumpyState* numpy_ = nullptr;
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
  module.def("drawn_from", &drawn_from, "earlier"_a, "later"_a);
  module.def("twister_words", &twister_words, "key"_a);
}

}  // namespace stoker

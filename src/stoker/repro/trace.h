// The operators that one rank ran in one step, as python/stoker/_job/operators.py writes them.
//
// After the line "stoker-trace 1" comes a line for each call, with tabs between: name, kind, pass,
// arguments, inputs, outputs, module, its class, file, line and source. A tensor is
// "FINGERPRINT@STORAGE" in hex, with "+" after an output in new storage. Views are left out.
//
// If a generator is watched, each change of its state is a line of the kind "draw", whose one
// output is the new state. It has an operator's name, or none where a line of Python drew.
#pragma once

#include <cstdint>
#include <istream>
#include <string>
#include <vector>

namespace stoker::repro {

struct TracedTensor {
  uint64_t value = 0;    // its fingerprint, as in a ledger
  uint64_t storage = 0;  // shared with its views; may be used again once it is freed
  bool is_new = false;
};

struct OperatorCall {
  enum class Kind : uint8_t { kPlain, kRandom, kUninitialized, kDraw };

  std::string name{};  // "aten.index_put.default"
  Kind kind = Kind::kPlain;
  bool is_backward = false;
  std::string arguments{};              // dtypes, shapes, numbers, and other objects' classes
  std::vector<TracedTensor> inputs{};   // before the call; without those given as out=
  std::vector<TracedTensor> outputs{};  // what it returned, and then what it wrote in place
  // In the backward pass, these are the forward operator's. Any may be unknown.
  std::string module{};  // empty for the model itself
  std::string module_class{};
  std::string file{};
  uint64_t line = 0;
  std::string source{};
};

using Trace = std::vector<OperatorCall>;

// Throws a DataError that names `path`.
Trace parse_trace(std::istream& text, const std::string& path);
// Reads a rank's trace from a run's folder. Empty if that rank has left none.
Trace read_trace(const std::string& folder, uint32_t rank);

}  // namespace stoker::repro

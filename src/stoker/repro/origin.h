// Where a difference between two traces of one step comes from. All of this is pure.
#pragma once

#include <optional>
#include <span>

#include "stoker/repro/trace.h"

namespace stoker::repro {

struct Origin {
  enum class Kind : uint8_t {
    kOperator,       // equal inputs gave unequal outputs: the only kind that is a culprit
    kRandom,         // it drew other numbers
    kUninitialized,  // its memory was used before it was written
    kArgument,       // the other trace has this call at this line, with other numbers
    kOutside,        // it got a tensor that differs and that no traced operator made
    kOtherCall,      // the other trace has no call with these arguments
    kDraw,           // it moved a global generator in one run only, or further
  };

  Kind kind = Kind::kOperator;
  OperatorCall call;
  std::string other_arguments{};  // for kArgument
};

// Follows the values that differ back from `results`, the fingerprints that the ledger of `a` holds
// for the step, so a difference that never reaches those is not blamed. Calls are matched by name,
// arguments and inputs, never by position. The earliest culprit comes before any other origin.
std::optional<Origin> find_origin(const Trace& a, const Trace& b,
                                  std::span<const uint64_t> results);

// The first draw from the watched generator that sets two traces apart, once it has had the same
// state in both.
std::optional<Origin> find_draw(const Trace& a, const Trace& b);

}  // namespace stoker::repro

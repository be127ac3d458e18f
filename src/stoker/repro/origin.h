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
    kOutside,        // it got a tensor that differs and that no traced operator made
    kOtherCall,      // the other trace has no call with these arguments
  };

  Kind kind = Kind::kOperator;
  OperatorCall call;
};

// Follows the values that differ back from `results`, the fingerprints that the ledger of `a` holds
// for the step, so a difference that never reaches those is not blamed. Calls are matched by name,
// arguments and inputs, never by position. The earliest culprit comes before any other origin.
std::optional<Origin> find_origin(const Trace& a, const Trace& b,
                                  std::span<const uint64_t> results);

}  // namespace stoker::repro

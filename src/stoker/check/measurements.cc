#include "stoker/check/measurements.h"

namespace stoker::check {

const char* name_of(Outcome outcome) {
  constexpr const char* kNames[] = {"untested", "no_route",   "wrong_host", "dropped",
                                    "rejected", "small_only", "ok"};
  return kNames[static_cast<size_t>(outcome)];
}

}  // namespace stoker::check

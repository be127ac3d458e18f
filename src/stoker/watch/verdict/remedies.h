#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stoker::watch {

enum class Fault : uint8_t {
  kEarlyStop,
  kUnequalBatches,
  kSkippedStep,
  kUnusedParameters,
  kForwardOnSomeRanks,
};

// The lines that tell how to mend a script under that framework, which may be none.
std::string remedy(Fault fault, std::string_view framework);

}  // namespace stoker::watch

// A difference in the words of a report. They hold the job's own text as it is.
#pragma once

#include <string>
#include <vector>

#include "stoker/ledger/cause.h"

namespace stoker::ledger {

// Such as "the gradient of fc.weight (1 of 4 differ)".
std::string describe_difference(const Difference& difference);

// What both runs still share in the step where they part, in the order of a step.
std::vector<std::string> still_equal(const Evidence& evidence, uint64_t equal_steps);

}  // namespace stoker::ledger

// Findings in words, for someone who has never read a profile. All are pure functions.
#pragma once

#include <string>

#include "stoker/loader/stats/diagnosis.h"

namespace stoker {

// cause_of() and next_step() return clauses, with no capital and no full stop.
std::string cause_of(const Findings& found, const Setup& setup);
std::string next_step(const Findings& found, const Setup& setup);

// One sentence: how long the trainer waited, why, and what to do.
std::string summary_of(const Findings& found, const Setup& setup);

}  // namespace stoker

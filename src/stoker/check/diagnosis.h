#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/check/measurements.h"
#include "stoker/check/settings.h"

namespace stoker::check {

enum class ProblemKind {
  kUnreachable,
  kFirewall,
  kMtu,
  kDuplicateSubnet,
  kLoopbackHostname,
  kVersionMismatch,
};

// Such as "duplicate_subnet".
const char* name_of(ProblemKind kind);

struct Problem {
  ProblemKind kind;
  std::vector<std::string> hosts;  // those to mend, as the user named them
  std::string message;
  std::string fix;
};

struct Diagnosis {
  bool ok() const { return problems.empty(); }

  std::vector<Problem> problems;   // in the order of their kinds
  std::vector<std::string> notes;  // what was not tested, or is odd but may be harmless
  std::optional<Settings> settings;
};

// A pure function.
Diagnosis diagnose(const Measurements& measurements);

}  // namespace stoker::check

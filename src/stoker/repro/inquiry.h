// Whether a command repeats, what it depends on, and why not.
#pragma once

#include "stoker/repro/replay.h"

namespace stoker::repro {

struct Comparison {
  ledger::Report report;           // its cause includes what further runs have shown
  std::optional<Search> culprit;   // whose origin is an operator
  std::optional<Origin> origin{};  // of any kind, if the cause rests on it
};

struct Variation {
  std::string setting;  // "threads" or "hash_seed"
  std::string from;
  std::string to;
  bool took_effect = true;
  Comparison comparison{};

  bool matters() const;
};

struct Inquiry {
  Comparison comparison;  // the first that is not identical, if there is one
  std::vector<Variation> variations;
};

struct InquiryOptions {
  std::optional<uint64_t> steps{};
  bool vary = false;
  uint32_t hash_seed = 0;  // that of all runs under `vary`, but for those that change it
};

// Throws what the runner and ledger/compare.h throw.
Inquiry inquire(Runner& runner, const InquiryOptions& options);

}  // namespace stoker::repro

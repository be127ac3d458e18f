// How much a metric moves with the seed alone.
#pragma once

#include <istream>
#include <memory>
#include <span>

#include "stoker/ledger/cause.h"
#include "stoker/repro/runner.h"

namespace stoker::repro {

// A regular expression, in ECMAScript's syntax, that finds a number in a job's output.
class Metric {
 public:
  // Throws UsageError.
  explicit Metric(const std::string& pattern);

  // The first group of the last match in any line, or all of the match where there is no group.
  std::optional<std::string> last_match(std::istream& output) const;

 private:
  struct Compiled;

  std::shared_ptr<const Compiled> compiled_;
};

struct Spread {
  double mean = 0;
  double deviation = 0;  // the sample's
  double least = 0;
  double most = 0;
};

// There must be at least two values.
Spread spread_of(std::span<const double> values);

struct SeedTrial {
  std::vector<double> values;    // for the seeds from 0 on, up to any that failed
  std::optional<Spread> spread;  // none if a seed's run failed
  bool seed_matters = false;
  std::optional<ledger::Cause> problem;
  std::vector<std::string> notes;
};

// Throws what the runner and ledger/compare.h throw.
SeedTrial try_seeds(Runner& runner, uint64_t count, const Metric& metric,
                    std::optional<uint64_t> steps);

}  // namespace stoker::repro

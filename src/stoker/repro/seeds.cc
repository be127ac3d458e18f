#include "stoker/repro/seeds.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <regex>

#include "stoker/base/error.h"
#include "stoker/repro/rerun.h"
#include "stoker/text/text.h"

namespace stoker::repro {
namespace {

// std::regex recurses for each character, so a long line is searched in windows that overlap.
constexpr size_t kMetricWindow = 2048;
// Enough to tell runs apart, at almost no cost.
constexpr uint64_t kSeedsRecordEvery = 100;

std::optional<double> finite_number(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  // [\d.]+ also takes the full stop of a sentence.
  const std::string_view rest(end);
  if (end == text.c_str() || !(rest.empty() || rest == ".") || !std::isfinite(number)) return {};
  return number;
}

ledger::Cause metric_problem(const FinishedRun& run, const std::optional<std::string>& match) {
  return {"no_metric",
          match ? fmt::format("--metric found \"{}\" {}, which is no finite number.", *match,
                              run.purpose)
                : fmt::format("--metric matches no line that the command printed {}.", run.purpose),
          fmt::format("Look at {}, and put the number in a group, as in 'accuracy: ([0-9.]+)'.",
                      output_path(run)),
          true};
}

void judge_seeds(const std::vector<std::string>& folders, SeedTrial& trial) {
  const bool metric_moves = trial.spread->least != trial.spread->most;
  const std::span others = std::span(folders).subspan(1);
  std::optional<ledger::Cause> stopped;
  const bool is_recorded = std::ranges::all_of(folders, [&](const std::string& folder) {
    stopped = why_recording_stopped(folder);
    return !stopped && read_start(folder).has_value();
  });
  if (stopped) trial.notes.push_back(stopped->text);
  trial.seed_matters = !is_recorded ? metric_moves : std::ranges::any_of(others, [&](auto& other) {
    return !compare_from_start(folders.front(), other).identical;
  });
  if (!trial.seed_matters) {
    trial.problem = {"seed_unused",
                     is_recorded ? "The seed changed nothing: all runs trained identically."
                                 : "The seed changed nothing: the metric is the same in all runs.",
                     "Check that the script reads the seed, and that nothing seeds again later.",
                     true};
    return;
  }
  if (!is_recorded) {
    trial.notes.emplace_back(
        "The runs were not recorded in full, so only the metric shows that the runs differ.");
    return;
  }
  if (!metric_moves) trial.notes.emplace_back("The runs differ, and the metric does not show it.");
  const std::string seed = first_fact(folders.front(), "torch.seed");
  if (!seed.empty() && std::ranges::all_of(others, [&](const std::string& other) {
        return first_fact(other, "torch.seed") == seed;
      })) {
    trial.notes.push_back(fmt::format(
        "torch's seed was {} in all runs, so this spread may come from something else.", seed));
  }
}

}  // namespace

struct Metric::Compiled {
  std::regex pattern;
};

Metric::Metric(const std::string& pattern) {
  try {
    compiled_ = std::make_shared<const Compiled>(Compiled{std::regex(pattern)});
  } catch (const std::regex_error& error) {
    throw UsageError(fmt::format(
        "--metric {} is no regular expression: {}. An example is 'accuracy: ([0-9.]+)'.",
        printable(pattern), error.what()));
  }
}

std::optional<std::string> Metric::last_match(std::istream& output) const {
  std::optional<std::string> found;
  std::string window;
  const auto search = [&](size_t starts_before) {
    size_t consumed = starts_before;
    for (std::sregex_iterator match(window.cbegin(), window.cend(), compiled_->pattern), end;
         match != end && static_cast<size_t>(match->position()) < starts_before; ++match) {
      found = match->str(match->size() > 1 ? 1 : 0);
      consumed = std::max(consumed, static_cast<size_t>(match->position() + match->length()));
    }
    window.erase(0, consumed);
  };
  for (char next = 0; output.get(next);) {
    if (next == '\n' || next == '\r') {  // a progress bar ends its lines with the second
      search(window.size());
    } else if (window += next; window.size() == kMetricWindow) {
      search(kMetricWindow / 2);
    }
  }
  search(window.size());
  return found;
}

Spread spread_of(std::span<const double> values) {
  ensure(values.size() > 1, "a spread is asked of fewer than two values");
  const auto count = static_cast<double>(values.size());
  Spread spread{.least = std::ranges::min(values), .most = std::ranges::max(values)};
  double excess = 0;
  for (const double value : values) excess += value - spread.least;
  spread.mean = spread.least + excess / count;
  double squares = 0;
  for (const double value : values) squares += (value - spread.mean) * (value - spread.mean);
  spread.deviation = std::sqrt(squares / (count - 1));
  return spread;
}

SeedTrial try_seeds(Runner& runner, uint64_t count, const Metric& metric,
                    std::optional<uint64_t> steps) {
  SeedTrial trial;
  std::vector<std::string> folders;
  for (uint64_t seed = 0; seed < count; ++seed) {
    const FinishedRun run = runner.run({.purpose = fmt::format("with seed {}", seed),
                                        .steps = steps,
                                        .seed = seed,
                                        .every = kSeedsRecordEvery});
    if (!run.failure.empty()) {
      trial.problem = fault_of(run)->cause;
      return trial;
    }
    std::ifstream output(output_path(run), std::ios::binary);
    const std::optional<std::string> match = metric.last_match(output);
    const std::optional<double> value = match ? finite_number(*match) : std::nullopt;
    if (!value) {
      trial.problem = metric_problem(run, match);
      return trial;
    }
    trial.values.push_back(*value);
    folders.push_back(run.folder);
  }
  trial.spread = spread_of(trial.values);
  judge_seeds(folders, trial);
  return trial;
}

}  // namespace stoker::repro

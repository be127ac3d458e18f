#include "stoker/ledger/outcome.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace stoker::ledger {
namespace {

std::optional<Cause> find_shortfall(const Pair& pair, bool must_end_together) {
  for (const auto& [name, reader] : {std::pair("A", &pair.a()), std::pair("B", &pair.b())}) {
    if (reader->end() && reader->end()->ending == Ending::kFailed) {
      return Cause{"incomplete",
                   fmt::format("Recording failed in {} after {} steps: {}", name, reader->steps(),
                               reader->end()->problem),
                   "Mend that, and record the run again.", true};
    }
    if (reader->steps() == 0 && must_end_together)
      return no_steps(fmt::format("The ledger of {} holds no step.", name));
  }
  if (!must_end_together) return {};
  if (pair.equal_steps() == 0) {
    return no_steps(
        "The runs have no step in common: one starts from the weights that the other ends with.");
  }
  if (pair.a_goes_on() == pair.b_goes_on()) return {};
  const std::optional<End>& end = (pair.a_goes_on() ? pair.b() : pair.a()).end();
  if (end && end->ending == Ending::kStopped) return {};
  return Cause{
      "length",
      fmt::format("All {} steps that both hold are equal, but only {} goes on to step {}: {} {}.",
                  pair.equal_steps(), pair.a_goes_on() ? "A" : "B", pair.position(),
                  pair.a_goes_on() ? "B" : "A",
                  end ? "ended there" : "was killed there, or is still running"),
      "Let both runs take the same number of steps.",
      true,
      {"command"}};
}

}  // namespace

Cause no_steps(std::string text) {
  return {
      "no_steps", std::move(text),
      "Record two runs that cover the same steps. A step is a call of a torch optimizer's step().",
      true};
}

void judge_ends(const Pair& pair, bool must_end_together, Outcome& outcome) {
  outcome.shortfall = find_shortfall(pair, must_end_together);
  if (outcome.shortfall) return;
  if (!pair.generators().empty()) {
    outcome.notes.push_back(
        fmt::format("The RNG state of {} differs, and changed nothing that was recorded.",
                    fmt::join(pair.generators(), " and of ")));
  }
  const std::optional<End>& a = pair.a().end();
  const std::optional<End>& b = pair.b().end();
  if (!must_end_together) return;
  if (pair.a_goes_on() != pair.b_goes_on() || (a && b && a->ending != b->ending)) {
    outcome.notes.emplace_back(
        "One run was stopped at a limit, and nothing after it was compared.");
  } else if (!a || !b) {
    outcome.notes.emplace_back(
        "A run was killed or is still running, so its final weights are unknown.");
  } else if (a->weights_sha256.empty() || b->weights_sha256.empty()) {
    outcome.notes.emplace_back("A run's final weights could not be read, and were not compared.");
  } else if (a->weights_sha256 == b->weights_sha256) {
    outcome.weights_sha256 = a->weights_sha256;
  } else {
    outcome.evidence.emplace().difference.stage = Stage::kFinalWeights;
    --outcome.place.step;
    --outcome.place.step_a;
    --outcome.place.step_b;
  }
}

}  // namespace stoker::ledger

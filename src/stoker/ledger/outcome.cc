#include "stoker/ledger/outcome.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "stoker/text/humanize.h"

namespace stoker::ledger {
namespace {

std::optional<Cause> find_shortfall(const Pair& pair, bool must_end_together) {
  // A run that was stopped at a limit asks for no later step of the other.
  const auto is_at_limit = [](const PartReader& reader, bool goes_on) {
    return !goes_on && reader.end() && reader.end()->ending == Ending::kStopped;
  };
  const bool is_enough =
      is_at_limit(pair.a(), pair.a_goes_on()) || is_at_limit(pair.b(), pair.b_goes_on());
  for (const auto& [name, reader] : {std::pair("A", &pair.a()), std::pair("B", &pair.b())}) {
    if (reader->end() && reader->end()->ending == Ending::kFailed && !is_enough) {
      return recording_stopped(name, reader->steps(), *reader->end());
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
                  end ? "ended there"
                      : "was killed there, is still running, or could not write its ledger"),
      "Let both runs take the same number of steps.",
      true,
      {"command"}};
}

void differ_at_the_end(const Pair& pair, const std::string& module, Outcome& outcome) {
  Evidence& evidence = outcome.evidence.emplace();
  evidence.difference = {.stage = Stage::kFinalWeights, .tensor = module};
  evidence.exact = pair.last_full_step() == pair.position() - 1;
  outcome.weights_sha256.clear();
  outcome.untrained_sha256.clear();
  --outcome.place.step;
  --outcome.place.step_a;
  --outcome.place.step_b;
}

// Returns the first module that differs, or "".
std::string compare_untrained(const End& a, const End& b, Outcome& outcome) {
  const auto pass_over = [&](const std::string& name, std::string_view why) {
    outcome.not_compared.push_back(
        name.ends_with(kExtraState)
            ? fmt::format("what {} adds to state_dict() beside its parameters and buffers",
                          name.substr(0, name.size() - kExtraState.size()))
            : fmt::format("the untrained module {}, which {}", name, why));
  };
  for (const auto& [name, ours] : a.untrained) {
    const auto theirs = b.untrained.find(name);
    if (theirs == b.untrained.end()) {
      pass_over(name, "only A recorded");
    } else if (ours.empty() || theirs->second.empty()) {
      pass_over(name, "could not be read");
    } else if (ours == theirs->second) {
      outcome.untrained_sha256[name] = ours;
    } else {
      return name;
    }
  }
  for (const auto& [name, theirs] : b.untrained) {
    if (!a.untrained.contains(name)) pass_over(name, "only B recorded");
  }
  return "";
}

void list_gaps(const Pair& pair, std::vector<std::string>& gaps) {
  for (const auto& [run, reader] : {std::pair("A", &pair.a()), std::pair("B", &pair.b())}) {
    if (reader->header() && reader->header()->version == 1) {
      gaps.push_back(fmt::format(
          "modules that no optimizer trains, which the release that recorded {} left out", run));
    }
    if (const std::optional<Discord>& discord = reader->discord()) {
      gaps.push_back(fmt::format(
          "what other ranks of {} hold unlike rank 0, such as {} on rank {}", run,
          discord->tensor.empty() ? "the final weights" : discord->tensor, discord->rank));
    }
  }
  if (pair.equal_steps() == 0) return;
  if (!pair.has_compared_batches()) {
    gaps.emplace_back(pair.a().is_joined()
                          ? "batches that are not rows of stoker.DataLoader's global batches"
                          : "the batches, which in at least one run came from no DataLoader");
  }
  if (pair.is_thinned()) gaps.emplace_back("most tensors of the steps that --every thinned");
}

}  // namespace

Cause no_steps(std::string text) {
  return {
      "no_steps", std::move(text),
      "Record two runs that cover the same steps. A step is a call of a torch optimizer's step().",
      true};
}

Cause recording_stopped(std::string_view where, uint64_t steps, const End& end) {
  return {"incomplete",
          fmt::format("Recording stopped in {} after {}, so nothing later could be compared: {}",
                      where, counted(steps, "step"), end.problem),
          "Mend that, and record the run again.", true};
}

void judge_ends(const Pair& pair, bool must_end_together, Outcome& outcome) {
  outcome.shortfall = find_shortfall(pair, must_end_together);
  if (outcome.shortfall) return;
  list_gaps(pair, outcome.not_compared);
  if (!pair.generators().empty() && !pair.a().is_joined()) {
    outcome.notes.push_back(
        fmt::format("The RNG state of {} differs, and changed nothing that was recorded.",
                    fmt::join(pair.generators(), " and of ")));
  }
  const std::optional<End>& a = pair.a().end();
  const std::optional<End>& b = pair.b().end();
  if (!must_end_together) return;
  const bool has_ends = a && b && a->ending == b->ending && pair.a_goes_on() == pair.b_goes_on();
  const std::string module = has_ends ? compare_untrained(*a, *b, outcome) : "";
  if (pair.a_goes_on() != pair.b_goes_on() || (a && b && a->ending != b->ending)) {
    outcome.notes.emplace_back(
        "One run was stopped at a limit, and nothing after it was compared.");
  } else if (!a || !b) {
    outcome.notes.emplace_back(
        "A run was killed, is still running or could not write its ledger, so its final weights "
        "are unknown.");
  } else if (a->weights_sha256.empty() || b->weights_sha256.empty()) {
    outcome.notes.emplace_back("A run's final weights could not be read, and were not compared.");
  } else if (a->weights_sha256 == b->weights_sha256) {
    outcome.weights_sha256 = a->weights_sha256;
  } else {
    differ_at_the_end(pair, "", outcome);
    return;
  }
  if (!module.empty()) {
    differ_at_the_end(pair, module, outcome);
  } else if (outcome.weights_sha256.empty()) {
    outcome.not_compared.emplace_back("the final weights");
  }
}

}  // namespace stoker::ledger

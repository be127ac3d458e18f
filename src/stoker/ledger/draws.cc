#include "stoker/ledger/draws.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/text/strings.h"

namespace stoker::ledger {
namespace {

constexpr std::array<std::string_view, 6> kPhaseNames = {"start",    "loading", "forward",
                                                         "backward", "loop",    "evaluation"};

// The draws of one generator, or of all if it is empty. An entry is "GENERATOR PHASE NUMBER".
std::vector<Draw> recorded_draws(const Step& step, std::string_view generator) {
  const Section& section = step[Kind::kDraws];
  std::vector<Draw> draws;
  for (size_t i = 0; i < section.values.size(); ++i) {
    const std::vector<std::string_view> words = split(section.names->list()[i], ' ');
    if (words.size() == 3 && (generator.empty() || words[0] == generator)) {
      draws.push_back({std::string(words[1]), section.values[i]});
    }
  }
  return draws;
}

}  // namespace

std::string_view phase_name(Phase phase) { return kPhaseNames.at(static_cast<size_t>(phase)); }

void DrawLog::mark(Phase phase, std::span<const std::string> generators,
                   std::span<const uint64_t> states) {
  if (generators.size() != states.size()) throw UsageError("Each generator needs one state.");
  for (size_t i = 0; i < generators.size(); ++i) {
    const auto [known, is_new] = generators_.try_emplace(generators[i]);
    Generator& generator = known->second;
    if (std::exchange(generator.state, states[i]) == states[i] && !is_new) continue;
    if (generator.entries < kMostEntries) {
      generator.latest = names_.size();
      names_.push_back(
          fmt::format("{} {} {}", generators[i], phase_name(phase), generator.entries++));
      states_.emplace_back();
    }
    states_[generator.latest] = states[i];
  }
}

void DrawLog::take(std::vector<std::string>& names, std::vector<uint64_t>& states) {
  names = std::exchange(names_, {});
  states = std::exchange(states_, {});
  for (auto& [name, generator] : generators_) generator.entries = 0;
}

std::optional<Surplus> find_surplus(std::span<const Draw> a, std::span<const Draw> b) {
  const auto [ours, theirs] = std::ranges::mismatch(a, b, [](const Draw& one, const Draw& other) {
    return one.place == other.place && one.state == other.state;
  });
  const auto index = static_cast<size_t>(ours - a.begin());
  if (ours == a.end() && theirs == b.end()) return {};
  if (ours == a.end()) return Surplus{'B', index};
  if (theirs == b.end()) return Surplus{'A', index};
  if (ours->place == theirs->place) return Surplus{0, index};
  // A draw that is merely late comes equally often in both runs.
  const auto lead_of_a = [&](const std::string& place) {
    return std::ranges::count(a, place, &Draw::place) - std::ranges::count(b, place, &Draw::place);
  };
  return Surplus{lead_of_a(ours->place) >= -lead_of_a(theirs->place) ? 'A' : 'B', index};
}

std::optional<ExtraDraws> find_extra_draws(const Step& a, const Step& b,
                                           const std::string& generator) {
  if (!a.has_draws || !b.has_draws) return {};
  const std::vector<Draw> ours = recorded_draws(a, generator);
  const std::vector<Draw> theirs = recorded_draws(b, generator);
  const std::optional<Surplus> surplus = find_surplus(ours, theirs);
  if (!surplus) return {};
  const std::string& name = (surplus->run == 'B' ? theirs : ours)[surplus->index].place;
  const auto number = std::ranges::find(kPhaseNames, name) - kPhaseNames.begin();
  if (number == 0 || number == std::ssize(kPhaseNames)) return {};
  return ExtraDraws{generator, static_cast<Phase>(number), surplus->run};
}

bool draws_in(const Step& step, Phase phase) {
  return std::ranges::count(recorded_draws(step, ""), phase_name(phase), &Draw::place) > 0;
}

}  // namespace stoker::ledger

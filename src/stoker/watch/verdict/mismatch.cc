// Members of a group have called different things as the same collective.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "stoker/watch/verdict/causes.h"
#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

// What two calls differ in, or null. Their sites may differ, as under DDP's Join.
const char* difference(const Call& a, const Call& b) {
  if (a.kind != b.kind) return "operation";
  if (!a.dtype.empty() && !b.dtype.empty() && a.dtype != b.dtype) return "dtype";
  if (a.elements >= 0 && b.elements >= 0 && a.elements != b.elements) return "element count";
  if (a.peer != b.peer) return "root";
  if (a.reduce_op >= 0 && b.reduce_op >= 0 && a.reduce_op != b.reduce_op) return "reduce op";
  return nullptr;
}

uint64_t oldest_known(const GroupState& state) { return state.collectives - state.history.size(); }

std::optional<uint64_t> first_disagreement(const World& world, const Group& group) {
  std::unordered_map<uint64_t, const Call*> calls;
  std::optional<uint64_t> first;
  for (const auto& [rank, state] : group.states) {
    uint64_t number = oldest_known(*state);
    for (const uint32_t place : state->history) {
      const Call& call = world.at(rank)->calls[place];
      const Call*& known = calls[number];
      if (known != nullptr && difference(*known, call) != nullptr) {
        first = std::min(first.value_or(number), number);
        break;
      }
      if (known == nullptr || known->elements < 0) known = &call;
      ++number;
    }
  }
  return first;
}

struct Side {
  const Call* call;
  std::vector<int32_t> ranks;
};

// The largest first.
std::vector<Side> sides_of(const World& world, const Group& group, uint64_t number) {
  using Signature = std::tuple<OpKind, int64_t, std::string_view, int32_t, int32_t>;
  std::map<Signature, size_t> places;
  std::vector<Side> sides;
  for (const int32_t rank : group.members) {
    const auto found = group.states.find(rank);
    if (found == group.states.end()) continue;
    const GroupState& state = *found->second;
    if (number < oldest_known(state) || number >= state.collectives) continue;
    const Call& call = world.at(rank)->calls[state.history[number - oldest_known(state)]];
    const auto [place, is_new] = places.try_emplace(
        {call.kind, call.elements, call.dtype, call.peer, call.reduce_op}, sides.size());
    if (is_new) sides.push_back({&call, {}});
    sides[place->second].ranks.push_back(rank);
  }
  for (Side& side : sides) sort_ranks(side.ranks);
  std::ranges::stable_sort(sides, std::greater(), [](const Side& one) { return one.ranks.size(); });
  return sides;
}

bool majority_may_change(const World& world, const Group& group, uint64_t number,
                         const std::vector<Side>& sides, const Limits& limits) {
  if (2 * sides.front().ranks.size() > group.members.size()) return false;
  bool more_may_come = false;
  for (const int32_t rank : group.members) {
    const ProcessState* process = world.at(rank);
    if (process == nullptr || !process->blind.empty()) continue;
    const auto found = group.states.find(rank);
    if (found == group.states.end() || found->second->collectives <= number) {
      more_may_come = more_may_come || !is_gone(*process);
    } else if (process->life != Life::kEnded && process->quiet_for >= 2 * limits.settle) {
      return false;
    }
  }
  return more_may_come;
}

std::string tell(const Side& side) {
  return fmt::format("{} called {}", name_ranks(side.ranks), describe_with_site(*side.call));
}

Course course_of(const World& world, const Group& group, uint64_t number, const Side& side) {
  const int32_t rank = side.ranks.front();
  return Course::up_to(*world.at(rank), *group.states.at(rank), number, side.ranks);
}

Finding describe_sides(const World& world, const Group& group, uint64_t number,
                       const std::vector<Side>& sides) {
  constexpr size_t kMostTold = 3;
  const Side& largest = sides.front();
  size_t arrived = 0;
  for (const Side& side : sides) arrived += side.ranks.size();
  const bool has_majority = 2 * largest.ranks.size() > arrived;

  std::vector<int32_t> culprits = has_majority ? std::vector<int32_t>() : largest.ranks;
  std::vector<std::string> told;
  const Side* odd = &sides[1];
  for (const Side& side : std::span(sides).subspan(1)) {
    const bool differs = difference(*largest.call, *side.call) != nullptr;
    if (differs && difference(*largest.call, *odd->call) == nullptr) odd = &side;
    culprits.insert(culprits.end(), side.ranks.begin(), side.ranks.end());
    if (told.size() < kMostTold) told.push_back(tell(side));
  }
  const char* what = difference(*largest.call, *odd->call);
  if (what == nullptr) what = "element count";

  Finding finding = finding_in(world, Verdict::kMismatch, std::move(culprits));
  finding.is_proof = true;
  finding.message = capitalized(
      fmt::format("{}{} where {}: collective {} of {} differs in its {}.", fmt::join(told, " and "),
                  sides.size() > kMostTold + 1 ? ", among others," : "", tell(largest), number + 1,
                  std::ssize(group.members) == world.size() ? "all ranks" : "their group", what));
  finding.fix = explain_parting(course_of(world, group, number, *odd),
                                course_of(world, group, number, largest), what);
  return finding;
}

}  // namespace

std::optional<Finding> find_mismatch(const World& world, const Limits& limits, bool is_over) {
  if (world.is_ambiguous()) return std::nullopt;
  for (const auto& [key, group] : world.groups()) {
    if (!group.counts_collectives) continue;
    const std::optional<uint64_t> number = first_disagreement(world, group);
    if (!number) continue;
    const std::vector<Side> sides = sides_of(world, group, *number);
    if (sides.size() < 2) continue;
    if (!is_over && majority_may_change(world, group, *number, sides, limits)) continue;
    return describe_sides(world, group, *number, sides);
  }
  return std::nullopt;
}

std::optional<Finding> find_crossed_labels(const World& world) {
  if (world.is_ambiguous()) return std::nullopt;
  for (const auto& [key, group] : world.groups()) {
    if (!group.counts_collectives) continue;
    std::map<uint64_t, Side> first;
    for (const int32_t rank : group.members) {
      const auto found = group.states.find(rank);
      if (found == group.states.end()) continue;
      uint64_t number = oldest_known(*found->second) - 1;
      for (const uint32_t place : found->second->history) {
        ++number;
        const Call& call = world.at(rank)->calls[place];
        const Purpose purpose = call.origin.purpose;
        const bool must_agree = purpose == Purpose::kLoggedValue || purpose == Purpose::kSetElement;
        if (!must_agree || call.label.empty() || call.kind == OpKind::kBarrier) continue;
        const Side own{&call, {rank}};
        const Side& other = first.try_emplace(number, own).first->second;
        if (other.call->label == call.label || other.call->origin.purpose != purpose) continue;
        // Each rank may go over a set of its own, such as its files.
        if (purpose == Purpose::kSetElement &&
            !std::ranges::binary_search(world.at(rank)->visited, other.call->label))
          continue;
        Finding finding = finding_in(world, Verdict::kMismatch, {other.ranks.front(), rank});
        finding.message = fmt::format(
            R"(Rank {}'s "{}" was combined with rank {}'s "{}" in {}, so the results are probably wrong.)",
            other.ranks.front(), other.call->label, rank, call.label, describe_with_site(call));
        finding.fix = how_to_order(purpose);
        finding.subject = "labels";
        return finding;
      }
    }
  }
  return std::nullopt;
}

}  // namespace stoker::watch

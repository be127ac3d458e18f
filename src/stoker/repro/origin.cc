#include "stoker/repro/origin.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "stoker/ledger/draws.h"

namespace stoker::repro {
namespace {

using CallKey = std::tuple<std::string_view, std::string_view, std::vector<uint64_t>>;

CallKey key_of(const OperatorCall& call) {
  std::vector<uint64_t> inputs;
  inputs.reserve(call.inputs.size());
  for (const TracedTensor& input : call.inputs) inputs.push_back(input.value);
  return {call.name, call.arguments, std::move(inputs)};
}

std::string place_of(const OperatorCall& call) {
  return fmt::format("{} {} {}:{}", call.name, call.module, call.file, call.line);
}

// A random operator's input is often memory that it only overwrites.
std::pair<std::string, std::vector<uint64_t>> site_of(const OperatorCall& call) {
  const bool is_random = call.kind == OperatorCall::Kind::kRandom;
  return {place_of(call), is_random ? std::vector<uint64_t>() : std::get<2>(key_of(call))};
}

// What the other run has seen and done.
class Counterpart {
 public:
  explicit Counterpart(const Trace& trace) {
    for (const OperatorCall& call : trace) {
      calls_.insert(key_of(call));
      arguments_[site_of(call)].insert(call.arguments);
      for (const TracedTensor& input : call.inputs) values_.insert(input.value);
      for (const TracedTensor& output : call.outputs) values_.insert(output.value);
    }
  }

  bool lacks(const TracedTensor& tensor) const { return !values_.contains(tensor.value); }
  bool made(const OperatorCall& call) const { return calls_.contains(key_of(call)); }
  // The arguments of this call at its line, if they are never the same. Otherwise it is empty.
  std::string_view other_arguments(const OperatorCall& call) const {
    const auto known = arguments_.find(site_of(call));
    if (known == arguments_.end() || known->second.contains(call.arguments)) return {};
    return *known->second.begin();
  }

 private:
  std::set<CallKey> calls_;
  std::map<std::pair<std::string, std::vector<uint64_t>>, std::set<std::string_view>> arguments_;
  std::unordered_set<uint64_t> values_;
};

// The places of the calls through which a difference reaches `results`, the latest first.
// `unexplained` gets each storage that differed before any of them wrote to it, and its reader.
std::vector<size_t> carriers_of(const Trace& trace, const Counterpart& other,
                                std::span<const uint64_t> results,
                                std::unordered_map<uint64_t, size_t>& unexplained) {
  const std::unordered_set<uint64_t> recorded(results.begin(), results.end());
  std::unordered_set<uint64_t> wanted;  // storages
  std::vector<size_t> carriers;
  for (size_t place = trace.size(); place-- > 0;) {
    const OperatorCall& call = trace[place];
    bool carries = false;
    for (const TracedTensor& output : call.outputs) {
      if (other.lacks(output) &&
          (wanted.contains(output.storage) || recorded.contains(output.value))) {
        carries = true;
        unexplained.erase(output.storage);
      }
      if (output.is_new) wanted.erase(output.storage);
    }
    if (carries) carriers.push_back(place);
    for (const TracedTensor& input : call.inputs) {
      if (!other.lacks(input) || !(carries || recorded.contains(input.value))) continue;
      wanted.insert(input.storage);
      unexplained[input.storage] = place;
    }
  }
  return carriers;
}

std::optional<Origin::Kind> kind_of_origin(const OperatorCall& call, const Counterpart& other) {
  if (call.kind == OperatorCall::Kind::kUninitialized) return Origin::Kind::kUninitialized;
  if (!other.other_arguments(call).empty()) return Origin::Kind::kArgument;
  if (call.kind == OperatorCall::Kind::kRandom) return Origin::Kind::kRandom;
  const auto differs = [&](const TracedTensor& input) { return other.lacks(input); };
  if (std::ranges::any_of(call.inputs, differs)) return {};
  return other.made(call) ? Origin::Kind::kOperator : Origin::Kind::kOtherCall;
}

}  // namespace

std::optional<Origin> find_origin(const Trace& a, const Trace& b,
                                  std::span<const uint64_t> results) {
  const Counterpart other(b);
  std::unordered_map<uint64_t, size_t> unexplained;
  // The least is the best: how doubtful it is, and its place.
  std::set<std::tuple<int, size_t, Origin::Kind>> found;
  for (const size_t place : carriers_of(a, other, results, unexplained)) {
    const OperatorCall& call = a[place];
    const std::optional<Origin::Kind> kind = kind_of_origin(call, other);
    if (!kind) continue;
    if (*kind != Origin::Kind::kOperator) {
      // Most of such memory is written over by the next call, which then seems to have read it.
      found.emplace(*kind == Origin::Kind::kUninitialized ? 2 : 1, place, *kind);
    } else if (call.is_backward || other.lacks(call.outputs.front())) {
      found.emplace(0, place, *kind);
    } else {
      // A forward kernel's further outputs are often a workspace for backward, with unwritten gaps.
      found.emplace(3, place, Origin::Kind::kUninitialized);
    }
  }
  for (const auto& [storage, place] : unexplained) {
    found.emplace(1, place, Origin::Kind::kOutside);
    // A random operator that got other probabilities gives other numbers from the same state.
    found.erase({1, place, Origin::Kind::kRandom});
  }
  if (found.empty()) return {};
  const auto [doubt, place, kind] = *found.begin();
  return Origin{kind, a[place], std::string(other.other_arguments(a[place]))};
}

std::optional<Origin> find_draw(const Trace& a, const Trace& b) {
  std::array<std::vector<const OperatorCall*>, 2> calls;
  std::array<std::vector<ledger::Draw>, 2> draws;
  for (size_t run = 0; run < 2; ++run) {
    for (const OperatorCall& call : run == 0 ? a : b) {
      if (call.kind != OperatorCall::Kind::kDraw || call.outputs.empty()) continue;
      calls[run].push_back(&call);
      draws[run].push_back({place_of(call), call.outputs.front().value});
    }
  }
  // The trace of the first step begins before the script has seeded anything.
  const size_t common = std::min(draws[0].size(), draws[1].size());
  size_t start = 0;
  while (start < common && draws[0][start].state != draws[1][start].state) ++start;
  if (start++ == common) return {};
  const std::optional<ledger::Surplus> surplus =
      ledger::find_surplus(std::span(draws[0]).subspan(start), std::span(draws[1]).subspan(start));
  if (!surplus) return {};
  return Origin{Origin::Kind::kDraw, *calls[surplus->run == 'B' ? 1 : 0][start + surplus->index]};
}

}  // namespace stoker::repro

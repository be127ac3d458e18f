#include "stoker/watch/rank/snapshot.h"

#include <algorithm>
#include <array>

namespace stoker::watch {
namespace {

constexpr std::array<std::string_view, 15> kOpNames = {
    "all_reduce",        "broadcast",      "reduce",     "all_gather", "gather",
    "scatter",           "reduce_scatter", "all_to_all", "barrier",    "scan",
    "monitored_barrier", "new_group",      "send",       "recv",       "store wait"};
static_assert(kOpNames.size() == static_cast<size_t>(OpKind::kStoreWait) + 1);

}  // namespace

std::string_view name_of(OpKind kind) { return kOpNames.at(static_cast<size_t>(kind)); }

std::optional<OpKind> op_named(std::string_view name) {
  const auto found = std::ranges::find(kOpNames, name);
  if (found == kOpNames.end()) return std::nullopt;
  return static_cast<OpKind>(found - kOpNames.begin());
}

void Snapshot::merge(Snapshot other, Millis delay) {
  for (ProcessState& process : other.processes) {
    process.stale += delay;
    processes.push_back(std::move(process));
  }
  has_failed = has_failed || other.has_failed;
  launcher_silent_for = std::max(launcher_silent_for, other.launcher_silent_for);
}

}  // namespace stoker::watch

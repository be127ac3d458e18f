#include "stoker/watch/verdict/findings.h"

#include <algorithm>
#include <utility>

namespace stoker::watch {

void sort_ranks(std::vector<int32_t>& ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
}

Finding finding_in(const World& world, Verdict verdict, std::vector<int32_t> culprits) {
  sort_ranks(culprits);
  Finding finding{.verdict = verdict, .culprits = std::move(culprits)};
  finding.subject = name_ranks(finding.culprits);
  finding.attempt = world.attempt();
  for (const ProcessState* process : world.seen()) finding.processes.push_back(process->id);
  return finding;
}

const Pending* awaited_by(const ProcessState& process) {
  if (!process.blind.empty()) return nullptr;
  const bool is_idle = process.life == Life::kEnded || process.activity.asleep_for > Millis::zero();
  const auto likelihood = [&](const Pending& operation) {
    const bool is_shared = is_collective(process.calls[operation.call].kind);
    switch (operation.wait) {
      case Wait::kStream:
        return 5;
      case Wait::kFailed:
        return process.life == Life::kRunning ? 0 : 4;
      case Wait::kBlocking:
      case Wait::kTimed:
        if (operation.by_main_thread) return 3;
        return is_shared || is_idle ? 2 : 0;
      case Wait::kNone:
        // The operation may have ended, and no thread could get the GIL to say so.
        if (process.activity.holds_gil) return 0;
        break;
    }
    const bool on_device = process.groups[operation.group].on_device;
    return on_device || (is_shared && (process.waits_unseen || is_idle)) ? 1 : 0;
  };
  const auto best = std::ranges::max_element(process.operations, {}, likelihood);
  return best != process.operations.end() && likelihood(*best) > 0 ? &*best : nullptr;
}

bool has_settled(const ProcessState& process, const Limits& limits) {
  return process.blind.empty() && process.life != Life::kEnded && !process.activity.is_stopped &&
         process.quiet_for >= limits.settle;
}

bool waits_natively(const ProcessState& process, const Limits& limits) {
  return process.knows_threads && process.waits_unseen &&
         process.activity.asleep_for >= limits.settle;
}

}  // namespace stoker::watch

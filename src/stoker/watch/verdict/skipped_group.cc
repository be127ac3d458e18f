// torch names a group by the number of groups made before it, so all ranks must make each one.
#include <fmt/format.h>

#include <algorithm>

#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {

std::optional<Finding> find_skipped_group(const World& world) {
  const Call* waiting = nullptr;
  uint32_t most = 0;
  for (const ProcessState* process : world.seen()) {
    const Pending* operation = awaited_by(*process);
    if (operation == nullptr || process->calls[operation->call].kind != OpKind::kNewGroup ||
        process->groups_made <= most) {
      continue;
    }
    waiting = &process->calls[operation->call];
    most = process->groups_made;
  }
  // A rank that is at work may still be on its way to the call.
  std::vector<int32_t> behind;
  uint32_t fewest = most;
  for (const ProcessState* process : world.seen()) {
    if (process->groups_made >= most || awaited_by(*process) == nullptr) continue;
    behind.push_back(process->rank);
    fewest = std::min(fewest, process->groups_made);
  }
  if (waiting == nullptr || behind.empty()) return std::nullopt;
  Finding finding = finding_in(world, Verdict::kDeadlock, std::move(behind));
  finding.message = capitalized(
      fmt::format("{} skipped a call of new_group: {} made, where others wait in number {} at {}.",
                  name_ranks(finding.culprits), fewest, most, waiting->site));
  finding.fix =
      "Every rank must call new_group for every group, in the same order, even for a group that "
      "it\n"
      "is no member of. A longer timeout will not help.";
  return finding;
}

}  // namespace stoker::watch

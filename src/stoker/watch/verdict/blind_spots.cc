#include "stoker/watch/verdict/blind_spots.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "stoker/text/strings.h"
#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

void add_own_spots(const ProcessState& process, std::vector<std::string>& spots) {
  if (!process.blind.empty()) {
    add_once(spots, fmt::format("A process's calls go unwatched: {}.", process.blind));
  }
  for (const std::string& sentence : process.unseen) add_once(spots, sentence);
  for (const GroupState& group : process.groups) {
    if (!group.counts_collectives || !group.counts_messages) {
      add_once(spots, fmt::format("Not all {} of a group on {} can be counted, so a hang in them "
                                  "draws only a warning.",
                                  group.counts_collectives ? "messages" : "calls", group.backend));
    }
  }
}

}  // namespace

std::vector<std::string> blind_spots(const Snapshot& snapshot, Millis patience) {
  std::vector<std::string> spots;
  std::set<int32_t> with_agent;
  for (const ProcessState& process : snapshot.processes) {
    if (process.blind == kNoAgent) continue;
    with_agent.insert(process.rank);
    add_own_spots(process, spots);
  }
  std::vector<int32_t> ranks;
  for (const ProcessState& process : snapshot.processes) {
    if (!with_agent.contains(process.rank) && process.world_size > 1 && process.age >= patience) {
      ranks.push_back(process.rank);
    }
  }
  sort_ranks(ranks);
  if (!ranks.empty()) {
    spots.push_back(capitalized(
        fmt::format("{} no Python that Stoker can enter, so a hang there would go unnoticed.",
                    ranks_that(ranks, "runs", "run"))));
  }

  const std::vector<World> worlds = World::all_in(snapshot);
  if (worlds.empty()) return spots;
  const World& world = worlds.front();
  const bool has_met = std::ranges::any_of(world.seen(), [&](const ProcessState* process) {
    return process->role >= Role::kMember && process->joined_ago >= patience;
  });
  ranks.clear();
  for (int32_t rank = 0; has_met && rank < world.size(); ++rank) {
    if (world.at(rank) == nullptr && !with_agent.contains(rank)) ranks.push_back(rank);
  }
  if (!ranks.empty()) {
    spots.push_back(capitalized(ranks_that(ranks, "is", "are")) + " out of Stoker's sight.");
  }
  return spots;
}

}  // namespace stoker::watch

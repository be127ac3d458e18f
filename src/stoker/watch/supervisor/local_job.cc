#include "stoker/watch/supervisor/local_job.h"
#include "stoker/text/secrets.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "stoker/base/error.h"
#include "stoker/net/network.h"
#include "stoker/watch/supervisor/job_start.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

constexpr Millis kLookPeriod = 500ms;
// A rank that is blocked in native code runs no Python handler, so more would not help it.
constexpr Millis kTermGrace = 1s;
constexpr int kMostReleaseSteps = 5;
constexpr size_t kMostDead = 1024;

uint64_t new_supervisor_id() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

std::unique_ptr<LocalListener> listen_for_agents(uint64_t id) {
  auto listener = LocalListener::open(fmt::format("{:016x}", id));
  ensure(listener != nullptr, "two supervisors have one name");
  return listener;
}

bool works_for(const Agent& worker, pid_t trainer) {
  return worker.trainer() == trainer && worker.life() != Life::kEnded;
}

std::string name_process(pid_t id, bool is_orphan) {
  constexpr size_t kLongestName = 60;
  std::string name;
  for (const Argument& argument : public_arguments(process_command(id))) {
    const std::string& word = argument.shown;
    name += name.empty() ? word.substr(word.rfind('/') + 1) : " " + word;
  }
  if (name.size() > kLongestName) name = name.substr(0, kLongestName) + "...";
  return fmt::format("{}process \"{}\" (pid {})", is_orphan ? "the orphaned " : "", name, id);
}

}  // namespace

LocalJob::LocalJob()
    : id_(new_supervisor_id()),
      host_(host_name()),
      listener_(listen_for_agents(id_)),
      tree_(listener_->address()) {}

void LocalJob::command_started(pid_t id, const std::vector<std::string>& command, Millis now) {
  command_ = id;
  awaits_ranks_ = starts_ranks(command);
  tree_.add_command(id, now);
}

void LocalJob::command_ended(ExitStatus status, Millis now) {
  status_ = status;
  update(now);
  for (Agent& agent : agents_) {
    if (agent.id() == command_) agent.set_status(status);
  }
  look_around(now);
}

void LocalJob::add_interests(std::vector<pollfd>& interests) const {
  interests.push_back(listener_->interest());
  for (const Agent& agent : agents_) agent.add_interests(interests);
}

void LocalJob::update(Millis now) {
  bool has_news = false;
  while (std::optional<LocalPeer> peer = listener_->accept()) {
    if (peer->id <= 0) continue;
    // A living process that connects again has called exec.
    if (const Agent* earlier = living_agent(peer->id)) {
      helpers_.erase(earlier);
      agents_.remove_if([&](const Agent& agent) { return &agent == earlier; });
    }
    agents_.emplace_back(std::move(*peer), now);
    has_news = true;
  }
  if (has_news || now >= looked_at_ + kLookPeriod) look_around(now);

  for (Agent& agent : agents_) {
    agent.update(now);
    tree_.discount(agent.id(), agent.take_own_writes());
    if (agent.has_greeted() && !helpers_.contains(&agent)) helpers_[&agent] = is_helper(agent);
    for (std::string& remark : agent.take_remarks()) {
      if (remarked_.insert(remark).second) remarks_.push_back(std::move(remark));
    }
    if (const auto found = releases_.find(agent.id()); found != releases_.end()) {
      if (agent.life() != Life::kEnded) release(agent, found->second, now);
    }
  }
  std::erase_if(releases_, [&](const auto& entry) { return !living_agent(entry.first); });
  std::erase_if(doomed_, [&](const auto& entry) { return !tree_.nodes().contains(entry.first); });
  for (const auto& [id, deadline] : doomed_) {
    if (now >= deadline) tree_.send_signal(id, SIGKILL);
  }
  forget_the_dead();
}

void LocalJob::look_around(Millis now) {
  for (const auto& [id, node] : tree_.scan(now)) {
    const auto parent = tree_.nodes().find(node.parent);
    const bool is_inherited = parent != tree_.nodes().end() && parent->second.claim == node.claim;
    const bool is_python = std::ranges::count(agents_, id, &Agent::id) > 0;
    if (node.claim && !is_inherited && !is_python && (node.parent != 0 || id == command_)) {
      departed_.push_back({id, *node.claim, node.seen_at, now});
    }
  }
  const std::set<pid_t> ranks = rank_ids();
  std::set<pid_t> closely;
  for (const Agent& agent : agents_) {
    if (agent.life() == Life::kEnded) continue;
    tree_.add(agent.id(), now);
    const bool is_quiet = ranks.contains(agent.id()) && now > agent.changed_at() + 1s;
    if (is_quiet || agent.is_loading() || agent.life() != Life::kRunning) {
      for (const pid_t id : tree_.family(agent.id(), ranks)) closely.insert(id);
    }
  }
  for (const auto& [id, node] : tree_.nodes()) {
    if (node.claim && id != command_) awaits_ranks_ = false;
  }
  if (now < looked_at_ + kLookPeriod) return;
  looked_at_ = now;
  tree_.sample(closely, now);
}

void LocalJob::forget_the_dead() {
  size_t dead = std::ranges::count(agents_, Life::kEnded, &Agent::life);
  agents_.remove_if([&](const Agent& agent) {
    // Keep an agent until the tree has seen its process end, or the process would count as a rank
    // that is not Python.
    if (agent.life() != Life::kEnded || tree_.nodes().contains(agent.id())) return false;
    const auto found = helpers_.find(&agent);
    const bool is_of_no_use =
        !agent.has_joined() && !agent.has_news() && (found == helpers_.end() || found->second);
    if (!is_of_no_use && dead <= kMostDead) return false;
    --dead;
    helpers_.erase(&agent);
    return true;
  });
  if (departed_.size() > kMostDead) departed_.erase(departed_.begin(), departed_.end() - kMostDead);
}

Agent* LocalJob::living_agent(pid_t id) {
  const auto found = std::ranges::find_if(agents_, [&](const Agent& agent) {
    return agent.id() == id && agent.life() != Life::kEnded;
  });
  return found == agents_.end() ? nullptr : &*found;
}

bool LocalJob::is_helper(const Agent& agent) const {
  const auto& nodes = tree_.nodes();
  for (auto node = nodes.find(agent.id()); node != nodes.end();) {
    const pid_t parent = node->second.parent;
    for (const Agent& other : agents_) {
      if (other.id() == parent && other.life() != Life::kEnded) {
        return !agent.claim() || agent.claim() == other.claim();
      }
    }
    node = nodes.find(parent);
  }
  return false;
}

std::set<pid_t> LocalJob::rank_ids() const {
  std::set<pid_t> ids;
  for (const Agent& agent : agents_) {
    const auto found = helpers_.find(&agent);
    const bool is_launched = agent.claim() && found != helpers_.end() && !found->second;
    if (agent.life() != Life::kEnded && (agent.has_joined() || is_launched)) ids.insert(agent.id());
  }
  return ids;
}

bool LocalJob::has_living_ranks() const {
  return std::ranges::any_of(agents_, [](const Agent& agent) {
    return agent.has_joined() && agent.life() != Life::kEnded;
  });
}

ProcessState LocalJob::describe(const Agent& agent, const std::set<pid_t>& ranks,
                                Millis now) const {
  ProcessState state{.id = {id_, agent.id()}, .host = host_};
  const bool lives = agent.life() != Life::kEnded;
  const std::vector<pid_t> family = lives ? tree_.family(agent.id(), ranks) : std::vector<pid_t>();
  state.activity = tree_.activity(family, now);
  const bool is_helper = helpers_.at(&agent);
  if (agent.claim() && !is_helper) {
    state.rank = agent.claim()->rank;
    state.world_size = agent.claim()->world_size;
  }
  agent.describe(state, now);
  state.is_script = agent.has_joined() || !is_helper;
  for (const Agent& other : agents_) {
    if (!state.loading_for || !works_for(other, agent.id())) continue;
    state.workers.push_back(other.as_worker());
    state.workers.back().activity = tree_.activity(tree_.family(other.id(), ranks), now);
  }
  if (!lives || agent.life() == Life::kRunning) return state;

  // A parent may leave it to Python's exit to wait for the ranks that it has started.
  if (tree_.family(agent.id(), {}).size() > family.size()) state.is_script = false;
  // Helpers that the script has named come first. Orphans are the likelier among the others.
  std::vector<pid_t> others = tree_.tied_orphans(family);
  others.insert(others.end(), family.begin(), family.end());
  std::erase(others, agent.id());
  const auto is_orphan = [&](pid_t id) {
    const ProcessTree::Node& node = tree_.nodes().at(id);
    return node.parent == 0 || node.parent != node.info.parent;
  };
  std::ranges::stable_partition(others, is_orphan);
  for (const pid_t id : others) {
    const std::string mention = fmt::format("(pid {})", id);
    if (std::ranges::none_of(state.exit_holders,
                             [&](auto& one) { return one.ends_with(mention); })) {
      state.exit_holders.push_back(name_process(id, is_orphan(id)));
    }
  }
  return state;
}

Snapshot LocalJob::snapshot(Millis now) const {
  Snapshot snapshot{.has_failed = status_ && !status_->ok()};
  const std::set<pid_t> ranks = rank_ids();
  std::set<pid_t> pythons;
  for (const Agent& agent : agents_) {
    if (!helpers_.contains(&agent)) continue;
    if (agent.life() != Life::kEnded || tree_.nodes().contains(agent.id()))
      pythons.insert(agent.id());
    if (agent.has_joined() || agent.has_news() || !helpers_.at(&agent)) {
      snapshot.processes.push_back(describe(agent, ranks, now));
    }
  }
  const auto add = [&](pid_t id, Place place, Millis seen_at) -> ProcessState& {
    return snapshot.processes.emplace_back(ProcessState{.id = {id_, id},
                                                        .host = host_,
                                                        .age = now - seen_at,
                                                        .rank = place.rank,
                                                        .world_size = place.world_size,
                                                        .blind = std::string(kNoAgent)});
  };
  for (const auto& [id, node] : tree_.nodes()) {
    const auto parent = tree_.nodes().find(node.parent);
    const bool is_first =
        parent == tree_.nodes().end() ? id == command_ : parent->second.claim != node.claim;
    if (node.claim && is_first && !pythons.contains(id)) {
      add(id, *node.claim, node.seen_at).activity = tree_.activity(tree_.family(id, {}), now);
    }
  }
  for (const Departed& departed : departed_) {
    ProcessState& state = add(departed.id, departed.place, departed.seen_at);
    state.life = Life::kEnded;
    state.left_ago = now - departed.ended_at;
  }
  if (awaits_ranks_ && !status_) {
    const Activity activity = tree_.activity(tree_.family(command_, {}), now);
    snapshot.launcher_silent_for = activity.idle_for;
  }
  return snapshot;
}

void LocalJob::expect_end(Millis now) {
  for (Agent& agent : agents_) agent.expect_end(now);
}

void LocalJob::signal_ranks(int number) const {
  for (const pid_t id : rank_ids()) tree_.send_signal(id, number);
}

void LocalJob::end(pid_t id, Millis now) {
  for (const pid_t member : tree_.family(id, rank_ids())) {
    if (Agent* agent = living_agent(member)) agent->expect_end(now);
    if (!doomed_.emplace(member, now + kTermGrace).second) continue;
    const bool is_stopped = tree_.nodes().at(member).info.state == ProcessInfo::State::kStopped;
    tree_.send_signal(member, is_stopped ? SIGKILL : SIGTERM);
  }
}

// Left to exit by itself, Python runs its other exit handlers, flushes its files and gives the
// script's own status. So whatever it waits for goes first, and it is killed only if nothing helps.
void LocalJob::release(Agent& agent, Release& release, Millis now) {
  const std::vector<pid_t> family = tree_.family(agent.id(), rank_ids());
  if (family.empty() || now < release.next_at || tree_.activity(family, now).idle_for == 0ms)
    return;
  release.next_at = now + 1s;
  std::vector<pid_t> others = tree_.tied_orphans(family);
  others.insert(others.end(), family.begin() + 1, family.end());
  for (const pid_t id : others) tree_.send_signal(id, SIGKILL);
  if (++release.steps == 1 && !others.empty()) return;
  if (release.steps <= kMostReleaseSteps && agent.interrupt_exit()) return;
  lost_status_ = std::max(lost_status_.value_or(0), agent.script_status());
  agent.expect_end(now);
  agent.send_signal(SIGKILL);
}

bool LocalJob::carry_out(const Order& order, Millis now) {
  if (order.kind == Order::Kind::kAbort) {
    expect_end(now);
    for (const auto& [id, node] : tree_.nodes()) end(id, now);
    return true;
  }
  bool concerns_us = false;
  for (const ProcessId& target : order.targets) {
    if (target.supervisor != id_ || !tree_.nodes().contains(target.pid)) continue;
    concerns_us = true;
    Agent* agent = living_agent(target.pid);
    if (order.kind == Order::Kind::kStacks && agent != nullptr) {
      for (Agent& asked : agents_) {
        if (&asked != agent && !works_for(asked, target.pid)) continue;
        const Activity activity = tree_.activity(tree_.family(asked.id(), rank_ids()), now);
        if (!activity.is_stopped)
          asked.ask_for_stacks(order.is_final, activity.idle_for > 0ms, now);
      }
    } else if (order.kind == Order::Kind::kRelease) {
      releases_.try_emplace(target.pid);
    } else if (order.kind == Order::Kind::kEnd) {
      end(target.pid, now);
    }
  }
  return concerns_us;
}

void LocalJob::kill_all(Millis now) {
  expect_end(now);
  // The wait is bounded, because a process that is stuck in the kernel may never end.
  for (int round = 0; round < 200; ++round) {
    tree_.scan(now);
    if (tree_.nodes().empty()) break;
    for (const auto& [id, node] : tree_.nodes()) tree_.send_signal(id, SIGKILL);
    wait_for_events({}, 10ms);
  }
}

}  // namespace stoker::watch

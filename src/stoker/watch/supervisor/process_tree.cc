#include "stoker/watch/supervisor/process_tree.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include "stoker/os/launcher.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;
using ProcessKind = ProcessInfo::State;

// Backends and trackers poll, and send heartbeats, while nothing happens.
constexpr int kIdleCpuPercent = 4;
constexpr uint64_t kHeartbeatBytes = 4096;
// More than the host of a store answers to the polls of hundreds of ranks between two samples.
constexpr uint64_t kBulkBytes = 64 << 10;
// A shell sets a rank's variables only after it has forked.
constexpr Millis kMayExec = 2s;

std::optional<Place> claim_of(pid_t id) {
  return launcher_place(variables_in(process_environment(id)));
}

uint64_t growth(uint64_t before, uint64_t after) { return after > before ? after - before : 0; }

}  // namespace

ProcessTree::ProcessTree(std::string marker) : marker_(std::move(marker)) {
  const std::vector<pid_t> existing = list_processes();
  strangers_.insert(existing.begin(), existing.end());
  adopt_orphans(true);
}

ProcessTree::~ProcessTree() { adopt_orphans(false); }

void ProcessTree::insert(pid_t id, const ProcessInfo& info, Millis now) {
  strangers_.erase(id);
  nodes_[id] = {.parent = nodes_.contains(info.parent) ? info.parent : 0,
                .info = info,
                .claim = claim_of(id),
                .seen_at = now,
                .sampled_at = now,
                .awake_at = now,
                .active_at = now,
                .moved_at = now};
}

void ProcessTree::add(pid_t id, Millis now) {
  if (nodes_.contains(id)) return;
  if (const std::optional<ProcessInfo> info = inspect_process(id)) insert(id, *info, now);
}

void ProcessTree::add_command(pid_t id, Millis now) {
  command_ = id;
  add(id, now);
}

void ProcessTree::leave_out(pid_t id) {
  nodes_.erase(id);
  strangers_.insert(id);
}

std::map<pid_t, ProcessTree::Node> ProcessTree::scan(Millis now) {
  const std::vector<pid_t> listed = list_processes();
  std::set<pid_t> strangers;
  std::map<pid_t, ProcessInfo> unknown;
  for (const pid_t id : listed) {
    if (strangers_.contains(id)) {
      strangers.insert(id);
    } else if (!nodes_.contains(id)) {
      if (const std::optional<ProcessInfo> info = inspect_process(id)) unknown.emplace(id, *info);
    }
  }
  strangers_ = std::move(strangers);
  const auto belongs = [&](pid_t id, const ProcessInfo& info) {
    return info.parent == getpid() || nodes_.contains(info.parent) ||
           (info.parent == 1 && variables_in(process_environment(id))("STOKER_RUN") == marker_);
  };
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const auto& [id, info] : unknown) {
      if (nodes_.contains(id) || !belongs(id, info)) continue;
      insert(id, info, now);
      has_grown = true;
    }
  }
  for (const auto& [id, info] : unknown) {
    // Its parent may have ended meanwhile, and then it is looked at again.
    if (!nodes_.contains(id) &&
        (strangers_.contains(info.parent) || info.parent == 0 || unknown.contains(info.parent))) {
      strangers_.insert(id);
    }
  }

  std::map<pid_t, Node> ended;
  for (auto& [id, node] : nodes_) {
    const std::optional<ProcessInfo> info = inspect_process(id);
    const bool is_same = info && info->birth == node.info.birth;
    if (is_same && info->state != ProcessKind::kZombie) {
      if (info->state == ProcessKind::kRunning && node.info.state == ProcessKind::kRunning) {
        node.active_at = now;
      }
      node.info = *info;
      if (now - node.seen_at < kMayExec) {
        if (const std::optional<Place> claim = claim_of(id)) node.claim = claim;
      }
      continue;
    }
    if (is_same && info->parent == getpid() && id != command_) waitpid(id, nullptr, WNOHANG);
    ended.emplace(id, node);
  }
  for (const auto& [id, node] : ended) nodes_.erase(id);
  for (auto& [id, node] : nodes_) {
    while (ended.contains(node.parent)) node.parent = ended[node.parent].parent;
  }
  return ended;
}

void ProcessTree::sample(const std::set<pid_t>& closely, Millis now) {
  const std::map<uint64_t, uint64_t> sockets =
      closely.empty() ? std::map<uint64_t, uint64_t>() : tcp_traffic();
  for (auto& [id, node] : nodes_) {
    const std::optional<ProcessUsage> usage = process_usage(id);
    if (!usage || now == node.sampled_at) continue;
    const bool computes =
        (usage->cpu - node.usage.cpu) * 100 > (now - node.sampled_at) * kIdleCpuPercent;
    const uint64_t read = growth(node.usage.bytes_read, usage->bytes_read);
    const uint64_t written = growth(node.usage.bytes_written, usage->bytes_written);
    node.usage = {usage->cpu, usage->bytes_read, usage->bytes_written};
    node.sampled_at = now;

    // send() and recv() count in neither of the above.
    ProcessFiles files;
    if (closely.contains(id)) files = process_files(id);
    uint64_t traffic = 0;
    for (const uint64_t socket : files.sockets) {
      if (const auto found = sockets.find(socket); found != sockets.end()) traffic += found->second;
    }
    const uint64_t sent = node.traffic == 0 ? 0 : growth(node.traffic, traffic);
    node.traffic = traffic;

    if (computes || node.info.state != ProcessKind::kAsleep) node.awake_at = now;
    if (computes || read + written + sent > 0) node.active_at = now;
    if (read + written + sent >= kBulkBytes) node.moved_at = now;
    if (written + sent >= kHeartbeatBytes || (written > 0 && files.writes_a_file)) {
      node.saved_at = now;
    }
  }
}

void ProcessTree::discount(pid_t id, size_t bytes) {
  if (const auto found = nodes_.find(id); found != nodes_.end()) {
    found->second.usage.bytes_written += bytes;
  }
}

std::vector<pid_t> ProcessTree::family(pid_t id, const std::set<pid_t>& bounds) const {
  if (!nodes_.contains(id)) return {};
  std::vector<pid_t> members{id};
  for (size_t next = 0; next < members.size(); ++next) {
    for (const auto& [other, node] : nodes_) {
      if (node.parent == members[next] && other != id && !bounds.contains(other)) {
        members.push_back(other);
      }
    }
  }
  return members;
}

std::vector<pid_t> ProcessTree::tied_orphans(const std::vector<pid_t>& family) const {
  std::vector<pid_t> tied;
  std::optional<std::set<uint64_t>> pipes;
  for (const auto& [id, node] : nodes_) {
    if (node.parent != 0 || id == command_ || std::ranges::count(family, id) > 0) continue;
    if (!pipes) {
      pipes.emplace();
      for (const pid_t member : family) {
        for (const uint64_t pipe : process_files(member).pipes) pipes->insert(pipe);
      }
    }
    const auto is_shared = [&](uint64_t pipe) { return pipes->contains(pipe); };
    if (std::ranges::any_of(process_files(id).pipes, is_shared)) tied.push_back(id);
  }
  return tied;
}

Activity ProcessTree::activity(const std::vector<pid_t>& family, Millis now) const {
  if (family.empty()) return {};
  const Node& first = nodes_.at(family.front());
  // Nothing is known of the time since the last sample.
  const Millis sampled = std::min(first.sampled_at, now);
  const auto since = [&](Millis time) { return std::max(sampled - time, 0ms); };
  Activity activity{.idle_for = kNever,
                    .asleep_for = since(first.awake_at),
                    .silent_for = kNever,
                    .is_stopped = first.info.state == ProcessKind::kStopped};
  for (const pid_t id : family) {
    const Node& node = nodes_.at(id);
    activity.idle_for = std::min(activity.idle_for, since(node.active_at));
    activity.silent_for = std::min(activity.silent_for, since(node.moved_at));
    if (node.saved_at) activity.unsaved_for = std::min(activity.unsaved_for, since(*node.saved_at));
  }
  if (activity.idle_for > 0ms) activity.kernel_wait = kernel_wait(family.front());
  return activity;
}

void ProcessTree::send_signal(pid_t id, int number) const {
  const auto found = nodes_.find(id);
  const std::optional<ProcessInfo> info = inspect_process(id);
  if (found != nodes_.end() && info && info->birth == found->second.info.birth) kill(id, number);
}

}  // namespace stoker::watch

#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "stoker/os/process_info.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

// The living processes of a job on this host, orphans too, and when each last did something. While
// it exists, this process adopts orphans. Times are on any one clock.
class ProcessTree {
 public:
  struct Node {
    // The parent that the process had when it was first seen, or 0 if that parent is no part of the
    // job.
    pid_t parent = 0;
    ProcessInfo info{};
    std::optional<Place> claim{};
    ProcessUsage usage{};
    uint64_t traffic = 0;
    Millis seen_at{};
    Millis sampled_at{};
    Millis awake_at{};
    Millis active_at{};
    Millis moved_at{};
    std::optional<Millis> saved_at{};
  };

  // `marker` is the value of STOKER_RUN in the job, by which orphans are known where they cannot be
  // adopted. Children that this process has already are no part of the job.
  explicit ProcessTree(std::string marker);
  ProcessTree(const ProcessTree&) = delete;
  ~ProcessTree();

  // Adds the job's command. The tree never reaps it, so its status is left for the caller.
  void add_command(pid_t id, Millis now);
  // Adds a process that need not be a descendant of this one.
  void add(pid_t id, Millis now);
  void leave_out(pid_t id);

  // Finds the processes that have started and ended, and reaps adopted ones. Returns those that
  // have ended.
  std::map<pid_t, Node> scan(Millis now);
  // Measures each process's activity. The processes in `closely` get a costlier look, which sees
  // sockets and small files too.
  void sample(const std::set<pid_t>& closely, Millis now);
  // Leaves bytes that the process wrote at our request out of its activity.
  void discount(pid_t id, size_t bytes);

  const std::map<pid_t, Node>& nodes() const { return nodes_; }
  // The process `id` and then its descendants, but for those in `bounds` and their descendants.
  std::vector<pid_t> family(pid_t id, const std::set<pid_t>& bounds) const;
  // Orphans of unknown descent that share a pipe with any of `family`.
  std::vector<pid_t> tied_orphans(const std::vector<pid_t>& family) const;
  Activity activity(const std::vector<pid_t>& family, Millis now) const;

  void send_signal(pid_t id, int number) const;

 private:
  void insert(pid_t id, const ProcessInfo& info, Millis now);

  const std::string marker_;
  pid_t command_ = 0;
  std::map<pid_t, Node> nodes_;
  std::set<pid_t> strangers_;
};

}  // namespace stoker::watch

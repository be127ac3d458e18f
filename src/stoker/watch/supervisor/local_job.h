#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "stoker/net/local_socket.h"
#include "stoker/watch/rank/agent.h"
#include "stoker/watch/rank/link.h"
#include "stoker/watch/supervisor/process_tree.h"

namespace stoker::watch {

// Observes the processes of one supervisor's command, and carries out orders on them. No call but
// kill_all() waits. Times are on any one clock.
class LocalJob {
 public:
  // Throws IoError.
  LocalJob();

  // Where the job's Python processes connect, which they learn from STOKER_RUN.
  const std::string& address() const { return listener_->address(); }
  void leave_out(pid_t id) { tree_.leave_out(id); }
  void command_started(pid_t id, const std::vector<std::string>& command, Millis now);
  void command_ended(ExitStatus status, Millis now);

  void add_interests(std::vector<pollfd>& interests) const;
  void update(Millis now);
  Snapshot snapshot(Millis now) const;
  // Messages for the user that have come since the last call. No message comes twice.
  std::vector<std::string> take_remarks() { return std::exchange(remarks_, {}); }

  // Returns true if the order concerns any process of this supervisor.
  bool carry_out(const Order& order, Millis now);
  // Someone else has asked the job to end.
  void expect_end(Millis now);
  void signal_ranks(int number) const;
  // Kills every process of the job, and waits up to two seconds for them to go.
  void kill_all(Millis now);

  bool has_living_ranks() const;
  // The status of a script whose process had to be killed as it exited.
  std::optional<int> lost_status() const { return lost_status_; }

 private:
  struct Departed {
    pid_t id;
    Place place;
    Millis seen_at;
    Millis ended_at;
  };
  struct Release {
    int steps = 0;
    Millis next_at{};
  };

  void look_around(Millis now);
  void end(pid_t id, Millis now);
  // One more step at freeing a process whose script is over.
  void release(Agent& agent, Release& release, Millis now);
  void forget_the_dead();

  Agent* living_agent(pid_t id);
  std::set<pid_t> rank_ids() const;
  bool is_helper(const Agent& agent) const;
  ProcessState describe(const Agent& agent, const std::set<pid_t>& ranks, Millis now) const;

  const uint64_t id_;
  const std::string host_;
  const std::unique_ptr<LocalListener> listener_;
  ProcessTree tree_;
  pid_t command_ = 0;
  std::optional<ExitStatus> status_;
  bool awaits_ranks_ = false;
  Millis looked_at_{};

  std::list<Agent> agents_;
  // Pythons that a rank or a script has started for its own ends. Found once, while parents live.
  std::map<const Agent*, bool> helpers_;
  // Ranks that have ended and were not Python processes, so that they had no Agent.
  std::vector<Departed> departed_;
  // The processes that were told to end, and when each gets SIGKILL.
  std::map<pid_t, Millis> doomed_;
  std::map<pid_t, Release> releases_;
  std::optional<int> lost_status_;
  std::set<std::string> remarked_;
  std::vector<std::string> remarks_;
};

}  // namespace stoker::watch

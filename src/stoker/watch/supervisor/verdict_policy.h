#pragma once

#include <list>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "stoker/watch/rank/link.h"
#include "stoker/watch/verdict/verdict.h"

namespace stoker::watch {

// Turns verdicts into what to say and do, over the course of a job: it asks for stacks, reports
// each finding once, and lets ranks finish saving. It touches nothing itself. Times are on any one
// clock.
class VerdictPolicy {
 public:
  struct Decisions {
    std::string text;
    std::vector<Order> orders;
  };
  struct Outcome {
    Finding finding{};
    Snapshot snapshot{};
    std::vector<Finding> earlier{};
    std::string text{};
    // Stoker has ended ranks, or has proved that their results are wrong.
    bool is_failure = false;
  };

  explicit VerdictPolicy(const Limits& limits) : limits_(limits) {}

  Decisions step(const Snapshot& snapshot, Millis now);
  // The user is ending the job, and may want to know what it was waiting for.
  void interrupt(const Snapshot& snapshot);
  // Whether a finding still waits for stacks, or for ranks to finish saving.
  bool is_busy() const;

  Outcome finish(const Snapshot& snapshot);

 private:
  struct Case {
    enum class Stage : uint8_t { kAwaitsStacks, kAwaitsSavers, kClosed };

    Finding finding;
    Snapshot snapshot;
    Millis opened_at{};
    Stage stage = Stage::kAwaitsStacks;
    bool is_told = false;
    bool has_told_of_savers = false;
    bool has_ended_ranks = false;
  };

  // Says, once each, what Stoker cannot see and what it suspects. `patience` is as in
  // blind_spots().
  std::string remark_on(const Snapshot& snapshot, Millis patience);
  bool is_news(const Finding& finding);
  void open(Finding finding, const Snapshot& snapshot, Millis now, Decisions& decisions);
  void advance(Case& current, const Snapshot& snapshot, Millis now, Decisions& decisions);
  void tell(Case& current, Decisions& decisions);
  // Why an attempt failed is told once the next has begun, after what the launcher has to say.
  void tell_of_earlier_attempts(const Snapshot& snapshot, Millis now, Decisions& decisions);
  void look_for_cause(const Snapshot& snapshot, Millis now, Decisions& decisions);
  // The proof, or the limit, that has settled the fate of that process.
  Case* settled_case(ProcessId id);
  std::vector<Finding> told_but(const Case* current) const;

  const Limits limits_;
  std::list<Case> cases_;
  std::set<std::tuple<ProcessId, Verdict, std::string, bool>> known_;
  std::set<std::string> remarked_;
  std::vector<Finding> suspected_;
  // The processes of earlier attempts whose cause has been told.
  std::set<ProcessId> explained_;
  // The latest warning, while it holds.
  std::optional<Case> standing_;
  bool has_seen_process_ = false;
  bool is_interrupted_ = false;
  std::optional<Millis> failed_at_;
  bool has_judged_failure_ = false;
};

}  // namespace stoker::watch

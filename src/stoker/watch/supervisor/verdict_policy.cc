#include "stoker/watch/supervisor/verdict_policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "stoker/text/text.h"
#include "stoker/watch/supervisor/report.h"
#include "stoker/watch/verdict/blind_spots.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

// A rank answers within a quarter of a second, and its supervisor passes that on as often.
constexpr Millis kStacksCome = 1200ms;
constexpr Millis kNewsSpreads = 600ms;
// A rank may have gone on from a mismatch to save. This much shows it.
constexpr Millis kSavingShows = 1500ms;
constexpr size_t kMostCases = 64;

bool concerns(const Finding& finding, ProcessId id) {
  return std::ranges::count(finding.processes, id) > 0;
}

// True if all that could answer have.
bool copy_stacks(const Finding& finding, const Snapshot& from, Snapshot& to) {
  const std::set<ProcessId> asked(finding.processes.begin(), finding.processes.end());
  std::map<ProcessId, const ProcessState*> latest;
  for (const ProcessState& process : from.processes) latest[process.id] = &process;
  bool have_all = true;
  for (ProcessState& process : to.processes) {
    const auto found = latest.find(process.id);
    if (!asked.contains(process.id) || found == latest.end()) continue;
    const ProcessState& fresh = *found->second;
    if (!fresh.stacks.empty()) process.stacks = fresh.stacks;
    if (!fresh.workers.empty()) process.workers = fresh.workers;
    if (!fresh.exit_holders.empty()) process.exit_holders = fresh.exit_holders;
    have_all = have_all && (!fresh.stacks.empty() || fresh.life >= Life::kFinalizing ||
                            fresh.activity.is_stopped || !fresh.is_script);
  }
  return have_all;
}

bool is_same_matter(const Finding& a, const Finding& b) {
  return a.verdict == b.verdict && a.attempt == b.attempt && a.culprits == b.culprits;
}

std::string what_comes_next(const Finding& finding, const Limits& limits) {
  if (finding.ends_job || finding.is_proof || limits.warn_only) return {};
  const bool is_exit = finding.verdict == Verdict::kExitHang;
  const std::optional<Millis> limit = is_exit ? limits.exit_timeout : limits.stall_timeout;
  if (limit) {
    return fmt::format("Stoker will end it after {} {}.\n", describe(*limit),
                       is_exit ? "without progress" : "of this");
  }
  return fmt::format("Stoker leaves it running. `--{}-timeout S` would end it after S seconds{}.\n",
                     is_exit ? "exit" : "stall", is_exit ? " without progress" : "");
}

std::string without_verdict(const Snapshot& snapshot, bool has_suspicions) {
  const char* start = snapshot.has_failed ? "The command failed. " : "";
  if (!latest_attempt(snapshot)) {
    return fmt::format(
        "{}Stoker saw no rank of torch.distributed or mpi4py, so it cannot tell whether any hung.",
        start);
  }
  if (has_suspicions) return fmt::format("{}Stoker has warned of wrong results.", start);
  return fmt::format("{}Stoker saw nothing wrong{}.", start,
                     blind_spots(snapshot, 0ms).empty() ? "" : ", but could not see everything");
}

}  // namespace

VerdictPolicy::Case* VerdictPolicy::settled_case(ProcessId id) {
  const auto found = std::find_if(cases_.rbegin(), cases_.rend(), [&](const Case& one) {
    return (one.finding.is_proof || one.finding.ends_job) &&
           one.finding.verdict != Verdict::kExitHang && concerns(one.finding, id);
  });
  return found == cases_.rend() ? nullptr : &*found;
}

std::string VerdictPolicy::remark_on(const Snapshot& snapshot, Millis patience) {
  std::string text;
  for (const std::string& spot : blind_spots(snapshot, patience)) {
    if (remarked_.insert(spot).second) text += fmt::format("stoker: {}\n", printable(spot));
  }
  for (Finding& finding : suspicions(snapshot)) {
    if (!known_.emplace(finding.attempt, finding.verdict, finding.subject, false).second) continue;
    finding.processes.clear();
    text += "\n" + report_text(finding, {});
    suspected_.push_back(std::move(finding));
  }
  return text;
}

bool VerdictPolicy::is_news(const Finding& finding) {
  if (Case* settled = settled_case(finding.attempt); settled != nullptr) {
    // A failure was told at once, and only now do others prove to be waiting.
    if (finding.ends_job && !settled->finding.ends_job && finding.verdict != Verdict::kExitHang) {
      settled->finding.ends_job = true;
      if (settled->is_told) settled->stage = Case::Stage::kAwaitsSavers;
    }
    if (finding.verdict != Verdict::kExitHang || settled->has_ended_ranks) return false;
  }
  return known_.emplace(finding.attempt, finding.verdict, finding.subject, finding.ends_job).second;
}

void VerdictPolicy::open(Finding finding, const Snapshot& snapshot, Millis now,
                         Decisions& decisions) {
  if (finding.ends_job) {
    cases_.remove_if(
        [&](const Case& one) { return !one.is_told && is_same_matter(one.finding, finding); });
  }
  if (cases_.size() >= kMostCases && cases_.front().stage == Case::Stage::kClosed)
    cases_.pop_front();
  const bool is_final = finding.ends_job && still_saving(finding, snapshot, limits_).empty();
  decisions.orders.push_back({Order::Kind::kStacks, finding.processes, is_final});
  cases_.push_back({std::move(finding), snapshot, now});
}

std::vector<Finding> VerdictPolicy::told_but(const Case* current) const {
  std::vector<Finding> findings = suspected_;
  for (const Case& one : cases_) {
    if (one.is_told && &one != current) findings.push_back(one.finding);
  }
  return findings;
}

void VerdictPolicy::tell(Case& current, Decisions& decisions) {
  const Finding& finding = current.finding;
  current.is_told = true;
  current.stage = finding.ends_job ? Case::Stage::kAwaitsSavers : Case::Stage::kClosed;
  decisions.text += fmt::format("\n{}{}", report_text(finding, current.snapshot),
                                what_comes_next(finding, limits_));
  decisions.orders.push_back(
      {.kind = Order::Kind::kReport,
       .is_final = finding.is_proof || finding.ends_job,
       .verdict = std::string(name_of(finding.verdict)),
       .message = finding.message,
       .json = report_json(finding, current.snapshot, {{}, told_but(&current)})});
}

void VerdictPolicy::advance(Case& current, const Snapshot& snapshot, Millis now,
                            Decisions& decisions) {
  Finding& finding = current.finding;
  const Millis age = now - current.opened_at;
  if (current.stage == Case::Stage::kAwaitsStacks) {
    const bool has_stacks = copy_stacks(finding, snapshot, current.snapshot);
    if (age < (has_stacks ? kNewsSpreads : kStacksCome)) return;
    // Who holds an exit is known only now, and a wait may have ended meanwhile.
    if (!finding.is_proof) {
      const std::vector<Finding> fresh = judge(snapshot, limits_);
      const auto same =
          std::ranges::find_if(fresh, [&](auto& one) { return is_same_matter(one, finding); });
      if (same == fresh.end() || (finding.ends_job && !same->ends_job)) {
        known_.erase({finding.attempt, finding.verdict, finding.subject, finding.ends_job});
        current.stage = Case::Stage::kClosed;
        return;
      }
      finding.message = same->message;
      finding.fix = same->fix;
      finding.stack = same->stack;
    }
    tell(current, decisions);
  }
  if (current.stage != Case::Stage::kAwaitsSavers) return;

  Order order{Order::Kind::kEnd, finding.processes, true, std::string(name_of(finding.verdict)),
              finding.message};
  if (finding.verdict == Verdict::kExitHang) {
    order.kind = Order::Kind::kRelease;
  } else if (finding.processes.empty()) {
    order.kind = Order::Kind::kAbort;
  } else if (finding.verdict == Verdict::kMismatch && age < kSavingShows) {
    return;
  } else if (const auto savers = still_saving(finding, snapshot, limits_); !savers.empty()) {
    if (!std::exchange(current.has_told_of_savers, true)) {
      decisions.text +=
          fmt::format("stoker: {} still be saving. The others are ended afterwards.\n",
                      capitalized(ranks_that(savers, "may", "may")));
    }
    return;
  }
  current.stage = Case::Stage::kClosed;
  current.has_ended_ranks = order.kind != Order::Kind::kRelease;
  decisions.orders.push_back(std::move(order));
}

void VerdictPolicy::tell_of_earlier_attempts(const Snapshot& snapshot, Millis now,
                                             Decisions& decisions) {
  for (Finding& cause : earlier_causes(snapshot, limits_)) {
    const bool is_known = std::ranges::any_of(cause.processes, [&](ProcessId id) {
      return explained_.contains(id) || settled_case(id) != nullptr;
    });
    explained_.insert(cause.processes.begin(), cause.processes.end());
    if (is_known) continue;
    cases_.push_back({std::move(cause), snapshot, now});
    tell(cases_.back(), decisions);
  }
}

void VerdictPolicy::look_for_cause(const Snapshot& snapshot, Millis now, Decisions& decisions) {
  if (std::ranges::none_of(snapshot.processes, [](auto& one) { return one.failure.has_value(); }) &&
      !snapshot.has_failed) {
    return;
  }
  tell_of_earlier_attempts(snapshot, now, decisions);
  // A launcher that sees a command fail kills the other supervisors too.
  if (snapshot.has_failed && !failed_at_) failed_at_ = now;
  const bool is_due = failed_at_ && now >= *failed_at_ + kNewsSpreads && !has_judged_failure_ &&
                      std::ranges::count(cases_, Case::Stage::kAwaitsStacks, &Case::stage) == 0;
  if (!is_due) return;
  has_judged_failure_ = true;
  const std::optional<ProcessId> attempt = latest_attempt(snapshot);
  if (attempt && settled_case(*attempt) != nullptr) return;

  if (std::optional<Finding> cause = first_cause(snapshot, limits_)) {
    cause->is_proof = true;
    cases_.push_back({std::move(*cause), snapshot, now});
    tell(cases_.back(), decisions);
  } else {
    decisions.orders.push_back({.kind = Order::Kind::kReport, .is_final = true});
  }
}

VerdictPolicy::Decisions VerdictPolicy::step(const Snapshot& snapshot, Millis now) {
  Decisions decisions{remark_on(snapshot, limits_.stall_warning), {}};
  constexpr const char* kNothingSeen =
      "No Python process of the job has been seen so far, so a hang would go unnoticed.";
  has_seen_process_ = has_seen_process_ || !snapshot.processes.empty();
  if (now >= limits_.stall_warning && !has_seen_process_ && remarked_.insert(kNothingSeen).second) {
    decisions.text += fmt::format("stoker: {}\n", kNothingSeen);
  }
  const std::vector<Finding> findings = judge(snapshot, limits_);
  for (const Finding& finding : findings) {
    if (is_news(finding)) open(finding, snapshot, now, decisions);
  }
  for (Case& current : cases_) advance(current, snapshot, now, decisions);
  cases_.remove_if(
      [](const Case& one) { return one.stage == Case::Stage::kClosed && !one.is_told; });
  look_for_cause(snapshot, now, decisions);
  if (!is_interrupted_) {
    standing_.reset();
    if (!findings.empty()) standing_ = Case{findings.front(), snapshot, now};
  }
  return decisions;
}

void VerdictPolicy::interrupt(const Snapshot& snapshot) {
  if (std::exchange(is_interrupted_, true) || standing_) return;
  Limits impatient = limits_;
  impatient.stall_warning = std::min<Millis>(limits_.stall_warning, 5s);
  impatient.exit_warning = std::min<Millis>(limits_.exit_warning, 5s);
  const std::vector<Finding> findings = judge(snapshot, impatient);
  if (!findings.empty()) standing_ = Case{findings.front(), snapshot};
}

bool VerdictPolicy::is_busy() const {
  return std::ranges::any_of(cases_, [](const Case& one) {
    return one.stage != Case::Stage::kClosed && one.finding.ends_job;
  });
}

VerdictPolicy::Outcome VerdictPolicy::finish(const Snapshot& snapshot) {
  const std::optional<ProcessId> attempt = latest_attempt(snapshot);
  Case* last = attempt ? settled_case(*attempt) : nullptr;
  if (last != nullptr && !last->finding.is_proof && !last->is_told) last = nullptr;
  std::optional<Finding> cause = last == nullptr ? first_cause(snapshot, limits_) : std::nullopt;
  if (cause && (snapshot.has_failed || cause->verdict == Verdict::kMismatch)) {
    last = &cases_.emplace_back(Case{std::move(*cause), snapshot});
  }
  for (auto one = cases_.rbegin(); last == nullptr && one != cases_.rend(); ++one) {
    const bool outlasts_restarts =
        snapshot.has_failed || one->finding.verdict == Verdict::kExitHang;
    if (one->finding.ends_job && one->is_told && outlasts_restarts) last = &*one;
  }
  if (last == nullptr && standing_ && (snapshot.has_failed || is_interrupted_)) {
    const auto told = std::ranges::find_if(
        cases_, [&](const Case& one) { return is_same_matter(one.finding, standing_->finding); });
    last = told != cases_.end() ? &*told : &cases_.emplace_back(*standing_);
  }

  const std::string remarks = remark_on(snapshot, 0ms);
  Outcome outcome{.earlier = told_but(last), .text = remarks};
  if (last == nullptr) {
    outcome.finding.message = without_verdict(snapshot, !suspected_.empty());
    outcome.snapshot = snapshot;
    return outcome;
  }
  const Finding& finding = last->finding;
  if (!last->is_told) {
    outcome.text += fmt::format("\n{}", report_text(finding, last->snapshot));
  } else if (finding.verdict != Verdict::kExitHang && snapshot.has_failed) {
    // The launcher's own report has come in between.
    outcome.text += fmt::format("stoker: the cause, as reported above, was {}: {}\n",
                                name_of(finding.verdict), printable(finding.message));
  }
  outcome.is_failure =
      last->has_ended_ranks || (finding.verdict == Verdict::kMismatch && !limits_.warn_only);
  outcome.finding = finding;
  outcome.snapshot = last->snapshot;
  return outcome;
}

}  // namespace stoker::watch

#include "stoker/watch/supervisor/supervisor.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "stoker/base/clock.h"
#include "stoker/base/environment.h"
#include "stoker/base/error.h"
#include "stoker/os/descriptor_limit.h"
#include "stoker/os/launcher.h"
#include "stoker/text/text.h"
#include "stoker/watch/supervisor/job_start.h"
#include "stoker/watch/supervisor/links.h"
#include "stoker/watch/supervisor/local_job.h"
#include "stoker/watch/supervisor/report.h"
#include "stoker/watch/supervisor/report_file.h"
#include "stoker/watch/supervisor/signal_relay.h"
#include "stoker/watch/supervisor/verdict_policy.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

constexpr Millis kTick = 100ms;
constexpr Millis kJudgingPeriod = 200ms;
// How long a failed command's status is held back, so that the verdict comes before the launcher
// kills everyone.
constexpr Millis kAwaitsVerdict = 2500ms;
constexpr Millis kHubStays = 4s;

// Stands still while this process is stopped or starved, as the job then probably is too.
class JobClock {
 public:
  Millis advance() {
    const Clock::time_point now = Clock::now();
    elapsed_ += std::min<Clock::duration>(now - std::exchange(last_, now), 1s);
    return std::chrono::duration_cast<Millis>(elapsed_);
  }

 private:
  Clock::time_point last_ = Clock::now();
  Clock::duration elapsed_{};
};

class Supervisor {
 public:
  explicit Supervisor(const RunOptions& options)
      : options_(options), report_(options.report_path), links_(options), policy_(options.limits) {
    guard([&] { job_.emplace(); });
    if (job_) job_->leave_out(signals_.witness());
    try {
      command_.emplace(job_start(options, job_ ? job_->address() : ""));
    } catch (const IoError& error) {
      write_report(report_json({.message = error.what()}, {}, {}), true);
      throw CannotStart(error.error_number(), error.what());
    }
    command_->release();
    if (job_) job_->command_started(command_->id(), options.command, now_);
  }

  RunResult run() {
    // Every Python of the job costs two. The job itself keeps the limit that it was given.
    const MoreDescriptors room;
    do {
      wait();
      pass_signals_on();
      if ((options_.is_disposable && interruption_ != 0) ||
          (options_.is_enough && options_.is_enough())) {
        kill_job();
      }
      const bool has_just_ended = !status_ && (status_ = command_->status());
      if (has_just_ended) ended_at_ = now_;
      if (job_) guard([&] { watch(has_just_ended); });
    } while (!status_ || (job_ && must_stay()));
    RunResult result{*status_, "none", "Stoker did not watch the job.", interruption_};
    if (job_) guard([&] { finish(result); });
    if (!job_) {
      const Finding none{.message = result.message};
      write_report(report_json(none, {}, {result.status.code}), true);
    }
    return result;
  }

 private:
  void guard(const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      options_.tell(
          fmt::format("stoker: The job goes on unwatched. {}\n", printable(error.what())));
      job_.reset();
      links_.drop();
    }
  }

  void wait() {
    std::vector<pollfd> interests{signals_.interest()};
    if (!status_) interests.push_back(command_->interest());
    if (job_) job_->add_interests(interests);
    wait_for_events(interests, kTick);
    now_ = clock_.advance();
  }

  void pass_signals_on() {
    for (const auto& [number, was_for_group] : signals_.take()) {
      if (!status_ && (!was_for_group || getpgid(command_->id()) != getpgrp())) {
        command_->send_signal(number);
      }
      if (job_ && status_ && !was_for_group) job_->signal_ranks(number);
      if (!SignalRelay::asks_to_end(number)) continue;
      interruption_ = number;
      interrupted_at_ = now_;
      if (!job_) continue;
      guard([&] {
        job_->expect_end(now_);
        if (links_.judges()) policy_.interrupt(gather());
      });
    }
    if (job_) job_->leave_out(signals_.witness());
  }

  void kill_job() {
    if (job_) guard([&] { job_->kill_all(now_); });
    if (!status_) command_->send_signal(SIGKILL);
  }

  Snapshot gather() {
    Snapshot snapshot = links_.gather(job_->snapshot(now_));
    if (links_.judges()) drop_unproved_waits(snapshot);
    return snapshot;
  }

  void watch(bool has_just_ended) {
    job_->update(now_);
    if (has_just_ended) job_->command_ended(*status_, now_);
    for (const std::string& remark : job_->take_remarks())
      options_.tell("stoker: " + printable(remark) + "\n");

    for (const auto& [order, is_from_other_host] : links_.step())
      carry_out(order, is_from_other_host);
    if (now_ < next_judging_ && !has_just_ended) return;

    const Clock::time_point start = Clock::now();
    if (links_.judges()) {
      const VerdictPolicy::Decisions decisions = policy_.step(gather(), now_);
      // A `stoker run` within the command sees what this one cannot.
      if (!decisions.orders.empty() || !has_own_supervisor(options_.command))
        options_.tell(decisions.text);
      for (const Order& order : decisions.orders) carry_out(order, false);
    } else {
      publish(status_ && !job_->has_living_ranks() && !links_.is_needed_below());
    }
    const auto cost = std::chrono::duration_cast<Millis>(Clock::now() - start);
    next_judging_ = now_ + std::clamp<Millis>(4 * cost, kJudgingPeriod, 1s);
  }

  void publish(bool is_last) {
    if (has_published_last_) return;
    has_published_last_ = is_last;
    links_.publish(gather(), is_last);
  }

  void carry_out(const Order& order, bool is_from_other_host) {
    if (order.kind == Order::Kind::kReport) {
      has_verdict_ = has_verdict_ || order.is_final;
      if (!order.json.empty()) {
        write_report(order.json, false);
        if (order.is_final) verdict_ = order;
      }
    }
    links_.send(order);
    if (!job_->carry_out(order, now_) || order.kind < Order::Kind::kRelease) return;
    has_intervened_ = true;
    has_ended_ranks_ = has_ended_ranks_ || order.kind != Order::Kind::kRelease;
    if (is_from_other_host && !output_is_gathered(own_variable)) {
      options_.tell(
          fmt::format("stoker: {}: {}\n", printable(order.verdict), printable(order.message)));
    }
  }

  // Whether this supervisor is still needed, although its command has ended.
  bool must_stay() {
    const Millis since_end = now_ - ended_at_;
    if (interruption_ != 0 && now_ < interrupted_at_ + 1min) {
      return now_ < std::max(ended_at_, interrupted_at_) + 2 * kJudgingPeriod &&
             (links_.is_needed_below() || job_->has_living_ranks());
    }
    const bool others_run = links_.is_needed_below() || job_->has_living_ranks();
    if (others_run && (status_->ok() || since_end < kHubStays || policy_.is_busy())) return true;
    if (links_.judges()) return false;
    publish(true);
    return (links_.is_sending() && since_end < kHubStays + kAwaitsVerdict) ||
           (!status_->ok() && !has_verdict_ && since_end < kAwaitsVerdict);
  }

  void write_report(const std::string& json, bool is_last) {
    try {
      report_.write(json, is_last);
    } catch (const IoError& error) {
      options_.tell(fmt::format("stoker: {}\n", error.what()));
    }
  }

  // Adds the appendices' fields to `details`, and returns their text.
  std::string add_appendices(const Snapshot& snapshot, ReportDetails& details) const {
    std::string text;
    for (const auto& append : options_.appendices) {
      try {
        Appendix appendix = append(snapshot);
        text += appendix.text;
        details.more.merge(appendix.json);
      } catch (const std::exception& error) {
        text += fmt::format("stoker: {}\n", printable(error.what()));
      }
    }
    return text;
  }

  void finish(RunResult& result) {
    const Snapshot snapshot = gather();
    const bool is_judge = links_.judges() && !has_published_last_;
    VerdictPolicy::Outcome outcome;
    if (is_judge) {
      outcome = policy_.finish(snapshot);
      if (outcome.finding.verdict == Verdict::kNone && has_own_supervisor(options_.command)) {
        outcome.finding.message = "The `stoker run` within the command has judged the job.";
        outcome.text.clear();
      }
    } else {
      publish(true);
      outcome.finding.message = "Another supervisor judges the job, and had found nothing yet.";
      outcome.snapshot = snapshot;
      outcome.is_failure = has_ended_ranks_;
    }
    // What a hub that is lost had found still holds.
    const bool keeps_verdict = verdict_ && outcome.finding.verdict == Verdict::kNone &&
                               (!is_judge || outcome.earlier.empty());
    result.verdict = keeps_verdict ? verdict_->verdict : name_of(outcome.finding.verdict);
    result.message = keeps_verdict ? verdict_->message : outcome.finding.message;
    if (const std::optional<int> lost = job_->lost_status(); lost && !has_ended_ranks_) {
      result.status = {*lost, 0};
    } else if (outcome.is_failure && (result.status.ok() || result.status.signal != 0)) {
      result.status = {1, 0};
    }

    ReportDetails details{result.status.code, std::move(outcome.earlier)};
    const std::string text = is_judge ? add_appendices(snapshot, details) : "";
    const std::string json =
        keeps_verdict ? verdict_->json : report_json(outcome.finding, outcome.snapshot, details);
    options_.tell(text + outcome.text);
    write_report(json, true);
    if (is_judge && result.verdict != "none") {
      links_.send({Order::Kind::kReport, {}, true, result.verdict, result.message, json});
      links_.flush();
    }
    // A healthy job may leave a server behind on purpose.
    const bool is_wreck = result.verdict != "none" && !status_->ok() && !job_->has_living_ranks();
    if (has_intervened_ || is_wreck || options_.is_disposable) job_->kill_all(now_);
  }

  const RunOptions& options_;
  const ReportFile report_;
  SignalRelay signals_;
  std::optional<LocalJob> job_;
  std::optional<Child> command_;
  Links links_;
  bool has_published_last_ = false;
  VerdictPolicy policy_;

  JobClock clock_;
  Millis now_{};
  Millis next_judging_{};
  std::optional<ExitStatus> status_;
  Millis ended_at_{};
  int interruption_ = 0;
  Millis interrupted_at_{};
  std::optional<Order> verdict_;
  bool has_verdict_ = false;
  bool has_intervened_ = false;
  bool has_ended_ranks_ = false;
};

}  // namespace

void RunOptions::tell(std::string_view text) const {
  if (text.empty()) return;
  if (say) return say(text);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

RunResult supervise(const RunOptions& options) { return Supervisor(options).run(); }

}  // namespace stoker::watch

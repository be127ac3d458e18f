#include "stoker/watch/supervisor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "stoker/base/clock.h"
#include "stoker/base/descriptor_limit.h"
#include "stoker/base/error.h"
#include "stoker/base/executable.h"
#include "stoker/base/text.h"
#include "stoker/watch/host_link.h"
#include "stoker/watch/launcher.h"
#include "stoker/watch/local_job.h"
#include "stoker/watch/referee.h"
#include "stoker/watch/signal_relay.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr Millis kTick = 100ms;
constexpr Millis kJudgingPeriod = 200ms;
// How long a failed command's status is held back, so that the verdict comes before the launcher
// kills everyone.
constexpr Millis kAwaitsVerdict = 2500ms;
constexpr Millis kHubStays = 4s;

// The folder of sitecustomize.py, or none. A build, an install and a wheel all have it there.
std::string agent_folder() {
  std::string path = executable_path();
  for (int level = 0; level < 2; ++level) path.erase(std::min(path.rfind('/'), path.size()));
  path += "/share/stoker/site";
  return access((path + "/sitecustomize.py").c_str(), R_OK) == 0 ? path : "";
}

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
      : options_(options), report_(options.report_path), referee_(options.limits) {
    guard([&] { job_.emplace(); });
    if (job_) job_->leave_out(signals_.witness());
    guard_link(host_, [&] {
      const std::string launch = launch_name(own_variable);
      if (launch.empty()) return;
      host_ = std::make_unique<HostLink>(launch, launcher_place(own_variable)->rank,
                                         local_ranks(own_variable).count);
    });
    try {
      command_.emplace(child_options());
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
  void say(std::string_view text) const {
    if (text.empty()) return;
    if (options_.say) return options_.say(text);
    std::fwrite(text.data(), 1, text.size(), stderr);
  }

  void guard(const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      say(fmt::format("stoker: The job goes on unwatched. {}\n", printable(error.what())));
      job_.reset();
      host_.reset();
      hosts_.reset();
    }
  }

  template <class SomeLink>
  void guard_link(std::unique_ptr<SomeLink>& link, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      say(fmt::format("stoker: Going on without the other supervisors. {}\n",
                      printable(error.what())));
      link.reset();
    }
  }

  void on_links(const std::function<void(Link&)>& work) {
    if (host_) guard_link(host_, [&] { work(*host_); });
    if (hosts_) guard_link(hosts_, [&] { work(*hosts_); });
  }

  bool judges() const { return (!host_ || host_->is_hub()) && (!hosts_ || hosts_->is_hub()); }

  ChildOptions child_options() const {
    ChildOptions child{.command = options_.command,
                       .environment = options_.environment,
                       .descriptors = options_.descriptors,
                       .inherits_other_descriptors = true};
    for (int number = 1; number < NSIG; ++number) {
      // The command ignores this one for its own sake.
      if (number != SIGXFSZ) child.inherited_signals.push_back(number);
    }
    const std::string folder = agent_folder();
    if (folder.empty()) {
      say("stoker: share/stoker/site is missing from this install, so Python goes unwatched.\n");
      return child;
    }
    const auto given = child.environment.find("PYTHONPATH");
    const std::string path =
        given != child.environment.end() ? given->second.value_or("") : own_variable("PYTHONPATH");
    std::vector<std::string> features = options_.features;
    features.insert(features.begin(), "stoker._watch");
    child.environment["PYTHONPATH"] = path.empty() ? folder : folder + ":" + path;
    child.environment["STOKER_FEATURES"] = fmt::format("{}", fmt::join(features, ","));
    child.environment["STOKER_RUN"] = job_ ? job_->address() : "";
    return child;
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
        if (judges()) referee_.interrupt(gather());
      });
    }
    if (job_) job_->leave_out(signals_.witness());
  }

  void kill_job() {
    if (job_) guard([&] { job_->kill_all(now_); });
    if (!status_) command_->send_signal(SIGKILL);
  }

  Snapshot gather() {
    Snapshot snapshot = job_->snapshot(now_);
    on_links([&](Link& link) {
      if (link.is_hub()) link.gather(snapshot);
    });
    return snapshot;
  }

  void watch(bool has_just_ended) {
    job_->update(now_);
    if (has_just_ended) job_->command_ended(*status_, now_);
    for (const std::string& remark : job_->take_remarks())
      say("stoker: " + printable(remark) + "\n");

    if (options_.link_hosts && !has_linked_hosts_ && (!host_ || host_->leads())) {
      has_linked_hosts_ = true;
      guard_link(hosts_, [&] { hosts_ = options_.link_hosts(); });
    }
    std::vector<std::pair<Order, bool>> orders;
    on_links([&](Link& link) {
      link.step();
      for (Order& order : link.take_orders())
        orders.emplace_back(std::move(order), &link == hosts_.get());
    });
    for (const auto& [order, is_from_afar] : orders) carry_out(order, is_from_afar);
    if (now_ < next_judging_ && !has_just_ended) return;

    const Clock::time_point start = Clock::now();
    if (judges()) {
      const Referee::Rulings rulings = referee_.step(gather(), now_);
      say(rulings.text);
      for (const Order& order : rulings.orders) carry_out(order, false);
    } else {
      publish(status_ && !job_->has_living_ranks() && !is_needed_below());
    }
    const auto cost = std::chrono::duration_cast<Millis>(Clock::now() - start);
    next_judging_ = now_ + std::clamp<Millis>(4 * cost, kJudgingPeriod, 1s);
  }

  void publish(bool is_last) {
    if (has_published_last_) return;
    has_published_last_ = is_last;
    const Snapshot snapshot = gather();
    on_links([&](Link& link) {
      if (!link.is_hub()) link.publish(snapshot, is_last);
    });
  }

  void carry_out(const Order& order, bool is_from_afar) {
    if (order.kind == Order::Kind::kReport) {
      has_verdict_ = has_verdict_ || order.is_final;
      if (!order.json.empty()) {
        write_report(order.json, false);
        if (order.is_final) verdict_ = order;
      }
    }
    on_links([&](Link& link) {
      if (link.is_hub()) link.send(order);
    });
    if (!job_->carry_out(order, now_) || order.kind < Order::Kind::kRelease) return;
    has_intervened_ = true;
    has_ended_ranks_ = has_ended_ranks_ || order.kind != Order::Kind::kRelease;
    if (is_from_afar) {
      say(fmt::format("stoker: {}: {}\n", printable(order.verdict), printable(order.message)));
    }
  }

  bool is_needed_below() {
    bool is_needed = false;
    on_links([&](Link& link) { is_needed = is_needed || (link.is_hub() && link.is_needed()); });
    return is_needed;
  }

  // After the command has ended.
  bool must_stay() {
    const Millis since_end = now_ - ended_at_;
    if (interruption_ != 0 && now_ < interrupted_at_ + 1min) {
      return now_ < std::max(ended_at_, interrupted_at_) + 2 * kJudgingPeriod &&
             (is_needed_below() || job_->has_living_ranks());
    }
    const bool has_company = is_needed_below() || job_->has_living_ranks();
    if (has_company && (status_->ok() || since_end < kHubStays || referee_.is_busy())) return true;
    if (judges()) return false;
    publish(true);
    bool is_sending = false;
    on_links([&](Link& link) { is_sending = is_sending || (!link.is_hub() && link.is_needed()); });
    return (is_sending && since_end < kHubStays + kAwaitsVerdict) ||
           (!status_->ok() && !has_verdict_ && since_end < kAwaitsVerdict);
  }

  void write_report(const std::string& json, bool is_last) {
    try {
      report_.write(json, is_last);
    } catch (const IoError& error) {
      say(fmt::format("stoker: {}\n", error.what()));
    }
  }

  void finish(RunResult& result) {
    const Snapshot snapshot = gather();
    const bool is_judge = judges() && !has_published_last_;
    Referee::Outcome outcome;
    if (is_judge) {
      outcome = referee_.finish(snapshot);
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
    std::string text;
    for (const auto& append : is_judge ? options_.appendices : decltype(options_.appendices)()) {
      try {
        Appendix appendix = append(snapshot);
        text += appendix.text;
        details.more.merge(appendix.json);
      } catch (const std::exception& error) {
        text += fmt::format("stoker: {}\n", printable(error.what()));
      }
    }
    const std::string json =
        keeps_verdict ? verdict_->json : report_json(outcome.finding, outcome.snapshot, details);
    say(text + outcome.text);
    write_report(json, true);
    if (is_judge && result.verdict != "none") {
      const Order order{Order::Kind::kReport, {}, true, result.verdict, result.message, json};
      on_links([&](Link& link) {
        link.send(order);
        link.step();
      });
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
  std::unique_ptr<HostLink> host_;
  std::unique_ptr<Link> hosts_;
  bool has_linked_hosts_ = false;
  bool has_published_last_ = false;
  Referee referee_;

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

RunResult supervise(const RunOptions& options) { return Supervisor(options).run(); }

}  // namespace stoker

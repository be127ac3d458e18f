#include "jobs.h"

#include "promises.h"
#include "scratch.h"
#include "stoker/profile/profile_report.h"
#include "stoker/watch/rank/rank_tracker.h"
#include "stoker/watch/supervisor/report.h"
#include "stoker/watch/supervisor/verdict_policy.h"

namespace stoker::fuzz {
namespace {

using namespace std::chrono_literals;
using namespace watch;

// A million are allowed, and take as many bytes and steps for each group.
constexpr int kMostJudgedRanks = 256;

class ChosenRank {
 public:
  ChosenRank(Input& in, Place place, bool on_device) : in_(in), place_(place) {
    tell(EventType::kText, 1, as_bytes("float32"));
    tell(EventType::kText, 2, as_bytes("train\x1b.py:3"));
    if (in.rarely()) return;
    tell(EventType::kJoin, 2, bytes_of(place));
    if (in.rarely()) return;
    tell(EventType::kJoined, 0, bytes_of(place));
    for (uint32_t name = 0; name < 2; ++name) {
      Bytes body(bytes_of(GroupRecord{name, 0, on_device ? 1U : 0U}));
      body.append(bytes_of(in.rarely() ? RankList::Run{in.below(3), in.below(3), in.below(4) - 1}
                                       : RankList::Run{0, place.world_size, 1}));
      tell(EventType::kGroup, 0, body.view());
    }
    for (int events = in.below(6); events > 0; --events) act();
  }

  ProcessState state(int32_t pid) {
    const ThreadRecord threads[] = {{1}, {2, 2, static_cast<ThreadKind>(in_.below(3))}};
    tell(EventType::kThreads, 0, raw_rows(std::span(threads, in_.rarely() ? 2 : 1)));
    ProcessState seen{.id = {1, pid},
                      .host = in_.pick({"h1", "h1", "h\x1b"}),
                      .stale = in_.rarely() ? chosen_span(in_) : 0ms,
                      .age = 1h,
                      .rank = place_.rank,
                      .world_size = place_.world_size,
                      .life = in_.below(4) == 3 ? static_cast<Life>(in_.below(4)) : Life::kRunning,
                      .is_script = !in_.rarely()};
    tracker_.describe(seen, chosen_span(in_));
    seen.framework = in_.pick({"", "lightning", "accelerate"});
    const Millis idle = chosen_span(in_);
    seen.activity = {idle, idle, idle, in_.rarely() ? 0ms : kNever, in_.rarely(), in_.rarely()};
    if (in_.flag()) seen.stacks = {{"main", {"t\x1b.py:1 in f", "/site-packages/x.py:2 in g"}}};
    if (seen.life == Life::kRunning && seen.role != Role::kLeft) return seen;
    seen.left_ago = seen.exiting_for = chosen_span(in_);
    if (in_.flag()) seen.exit_holders = {in_.pick({"thread \"main\"", "process \x1b"})};
    if (in_.flag()) {
      seen.failure = {chosen_span(in_),
                      in_.below(2),
                      in_.pick({0, 9, 11, 15}),
                      in_.pick({"", "E\x1b"}),
                      "t.py:9",
                      in_.flag(),
                      in_.rarely()};
    }
    return seen;
  }

 private:
  void act() {
    if (in_.below(4) == 3) {
      const auto type = static_cast<EventType>(in_.below(22));
      const BacklogRecord body{calls_, 0, in_.flag() ? 1U : 0U};
      return tell(type, calls_ - in_.below(2), bytes_of(body));
    }
    const CallRecord call{.elements = in_.rarely() ? static_cast<int64_t>(in_.number()) : 4,
                          .stream = in_.rarely() ? 1U : 0U,
                          .group = in_.rarely() ? 1U : 0U,
                          .kind = static_cast<uint32_t>(in_.below(14)),
                          .dtype = in_.rarely() ? 2U : 1U,
                          .site = 2,
                          .peer = in_.below(place_.world_size + 1) - 1,
                          .tag = in_.rarely() ? 1 : 0,
                          .reduce_op = in_.rarely() ? in_.below(12) : 0,
                          .by_main_thread = in_.rarely() ? 0U : 1U};
    tell(EventType::kCall, ++calls_, bytes_of(call));
    const int outcome = in_.below(4);
    if (outcome > 0) tell(outcome == 3 ? EventType::kSyncReturn : EventType::kReturn, calls_);
    if (outcome == 1) tell(EventType::kWaitOver, calls_);
  }

  void tell(EventType type, uint64_t number, ByteView body = {}) {
    if (!accepts<DataError>([&] { tracker_.apply({type, 0, 0, number, 1}, body, 0ms); })) {
      tracker_.go_blind("damage");
    }
  }

  Input& in_;
  Place place_;
  RankTracker tracker_;
  uint64_t calls_ = 0;
};

void check_finding(const Finding& finding, const Snapshot& snapshot) {
  expect(!finding.message.empty(), "a finding has a message");
  expect_printable(report_text(finding, snapshot));
}

}  // namespace

Millis chosen_span(Input& in) { return in.pick<Millis>({1min, 1min, 1min, 1min, 10s, 3s, 1s, 0s}); }

Snapshot chosen_job(Input& in) {
  const int size = 1 + in.below(4);
  const bool on_device = in.flag();
  Snapshot job{.has_failed = in.below(4) == 3,
               .launcher_silent_for = in.rarely() ? chosen_span(in) : 0ms};
  const int count = in.rarely() ? in.below(12) : size;
  for (int i = 0; i < count; ++i) {
    job.processes.push_back(ChosenRank(in, {i % size, size}, on_device).state(100 + i));
  }
  return job;
}

void judge_job(const std::vector<Snapshot>& snapshots, uint8_t limits) {
  std::vector<Snapshot> received;
  for (const Snapshot& snapshot : snapshots) {
    // What one supervisor has seen, another must take.
    const Bytes sent = encode(snapshot);
    received.push_back(decode_snapshot(sent.view()));
    expect(string_of(encode(received.back())) == string_of(sent), "a snapshot crosses the link");
    for (const ProcessState& process : snapshot.processes) {
      if (process.world_size > kMostJudgedRanks) return;
    }
  }

  const auto limit = [&](int bit) {
    return (limits >> bit & 1) != 0 ? std::optional<Millis>(5s) : std::nullopt;
  };
  VerdictPolicy policy(
      {.stall_timeout = limit(0), .exit_timeout = limit(1), .warn_only = limits > 240});
  for (size_t turn = 0; turn <= received.size(); ++turn) {
    const VerdictPolicy::Decisions decisions =
        policy.step(received[turn % received.size()], turn * 2s);
    expect_printable(decisions.text);
    for (const Order& order : decisions.orders) {
      if (!order.json.empty()) expect_json(order.json);
      expect(decode_order(encode(order).view()).targets == order.targets,
             "an order crosses it too");
    }
  }
  const Snapshot& last = received.back();
  if ((limits & 4) != 0) policy.interrupt(last);
  const VerdictPolicy::Outcome outcome = policy.finish(last);
  expect_printable(outcome.text);
  check_finding(outcome.finding, outcome.snapshot);
  if (const auto cause = first_cause(last, {})) check_finding(*cause, last);

  if (std::ranges::all_of(last.processes, [](auto& one) { return one.notes.empty(); })) return;
  const Appendix appendix = profile::report_profile(last, scratch().path("profile.json"));
  expect_printable(appendix.text);
  expect_json(appendix.json.at("profile"));
}

}  // namespace stoker::fuzz

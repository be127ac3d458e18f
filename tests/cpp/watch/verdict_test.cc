#include "stoker/watch/verdict/verdict.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <numeric>

#include "stoker/base/error.h"
#include "stoker/math/random.h"
#include "stoker/watch/rank/rank_tracker.h"
#include "stoker/watch/supervisor/report.h"
#include "stoker/watch/supervisor/verdict_policy.h"
#include "stoker/watch/verdict/blind_spots.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;
using Ranks = std::vector<int32_t>;

// A rank as its journal would tell of it. Its groups hold all ranks.
class ActedRank {
 public:
  ActedRank(int32_t rank, int32_t size, bool on_device = false) : rank_(rank) {
    tell(EventType::kText, 1, as_bytes("float32"));
    tell(EventType::kText, 2, as_bytes("helper"));
    tell(EventType::kJoin, 0, bytes_of(Place{rank, size}));
    tell(EventType::kJoined, 0, bytes_of(Place{rank, size}));
    for (uint32_t name = 0; name < 3; ++name) {
      Bytes body(bytes_of(GroupRecord{name, 0, on_device ? 1U : 0U}));
      body.append(bytes_of(RankList::Run{0, size, 1}));
      tell(EventType::kGroup, 0, body.view());
    }
  }

  uint64_t post(OpKind kind, int32_t peer = -1, uint32_t group = 0, int64_t elements = 4,
                uint64_t stream = 0) {
    const CallRecord record{elements, stream, group, static_cast<uint32_t>(kind), 1, 0, peer,
                            0,        -1,     1};
    tell(EventType::kCall, ++latest_, bytes_of(record));
    tell(EventType::kReturn, latest_);
    return latest_;
  }
  void wait(uint64_t operation, EventType how = EventType::kWait) {
    tell(how, operation, bytes_of(uint32_t{1}));
  }
  void block_in(OpKind kind, int32_t peer = -1, uint32_t group = 0, int64_t elements = 4) {
    wait(post(kind, peer, group, elements));
  }
  void tell(EventType type, uint64_t number, ByteView body = {}) {
    tracker_.apply({type, 0, 0, number, 1}, body, 0ms);
  }

  // As it is seen after a long silence.
  ProcessState state(std::optional<ThreadKind> other_thread = {}) {
    std::vector<ThreadRecord> threads{{1, 0, ThreadKind::kFree}};
    if (other_thread) threads.push_back({2, 2, *other_thread});
    tell(EventType::kThreads, 0, raw_rows(threads));
    ProcessState seen{.id = {1, 100 + rank_}, .age = 20s, .is_script = true};
    seen.activity = {.idle_for = 10s, .asleep_for = 10s, .silent_for = 10s};
    tracker_.describe(seen, 10s);
    return seen;
  }

 private:
  int32_t rank_;
  RankTracker tracker_;
  uint64_t latest_ = 0;
};

template <class Act>
Snapshot acted(int32_t size, Act act, bool on_device = false) {
  Snapshot snapshot;
  for (int32_t rank = 0; rank < size; ++rank) {
    ActedRank one(rank, size, on_device);
    act(one, rank);
    snapshot.processes.push_back(one.state());
  }
  return snapshot;
}

void end_process(ProcessState& process, Millis ago, std::optional<Failure> failure = {}) {
  process.life = Life::kEnded;
  process.left_ago = ago;
  process.failure = std::move(failure);
  if (process.failure) process.failure->ago = ago;
}

using Told = std::pair<std::string_view, Ranks>;

Told told(const std::optional<Finding>& finding) {
  return finding ? Told(name_of(finding->verdict), finding->culprits) : Told("none", {});
}

Told verdict_on(const Snapshot& snapshot, const Limits& limits = {}) {
  const std::vector<Finding> findings = judge(snapshot, limits);
  return told(findings.empty() ? std::nullopt : std::optional(findings.front()));
}

Snapshot send_ring(int32_t size) {
  return acted(
      size, [&](ActedRank& one, int32_t rank) { one.block_in(OpKind::kSend, (rank + 1) % size); });
}

Snapshot all_but_first_in_barrier() {
  return acted(3, [](ActedRank& one, int32_t rank) {
    if (rank > 0) one.block_in(OpKind::kBarrier);
  });
}

TEST(Verdict, ACycleIsADeadlockOnlyIfNothingCanBreakIt) {
  EXPECT_EQ(verdict_on(send_ring(3)), Told("deadlock", {0, 1, 2}));
  const std::vector<void (*)(ProcessState&)> doubts = {
      [](ProcessState& one) { one.quiet_for = 1s; },
      [](ProcessState& one) { one.free_threads = {"helper"}; },
      [](ProcessState& one) { one.knows_threads = false; },
      [](ProcessState& one) { one.operations[0].wait = Wait::kTimed; },
      [](ProcessState& one) { one.activity.is_stopped = true; },
      [](ProcessState& one) { one.activity.silent_for = 0s; },
      [](ProcessState& one) { one.blind = "unknown torch"; },
      [](ProcessState& one) { one.stale = 1min; },
      [](ProcessState& one) { one.groups[0].counts_messages = false; },
  };
  for (const auto doubt : doubts) {
    Snapshot snapshot = send_ring(3);
    doubt(snapshot.processes[1]);
    EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
  }
}

TEST(Verdict, AThreadThatMayCommunicateIsFree) {
  ActedRank one(0, 2);
  one.block_in(OpKind::kRecv, 1);
  EXPECT_TRUE(one.state(ThreadKind::kHarmless).free_threads.empty());
  EXPECT_EQ(one.state(ThreadKind::kFree).free_threads, std::vector<std::string>{"helper"});
}

TEST(Verdict, AReceiveFromAnyoneNeedsOnlyOneRankToGoOn) {
  const auto with_idle_ranks = [](int32_t size) {
    return acted(size, [](ActedRank& one, int32_t rank) {
      if (rank < 2) one.block_in(OpKind::kRecv, rank == 0 ? -1 : 0);
    });
  };
  EXPECT_EQ(verdict_on(with_idle_ranks(2)), Told("deadlock", {0, 1}));
  EXPECT_EQ(verdict_on(with_idle_ranks(3)), Told("none", {}));
}

TEST(Verdict, ABroadcastMayEndBeforeAllHaveCome) {
  const Snapshot snapshot = acted(3, [](ActedRank& one, int32_t rank) {
    if (rank == 1) one.block_in(OpKind::kBroadcast, 0);
    if (rank == 2) one.block_in(OpKind::kRecv, 1);
  });
  EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
}

TEST(Verdict, OperationsQueueOnOneStreamOnly) {
  const auto crossed = [](uint64_t second_stream) {
    const auto act = [&](ActedRank& one, int32_t rank) {
      one.tell(EventType::kSyncReturn, one.post(OpKind::kAllReduce, -1, rank));
      one.tell(EventType::kSyncReturn,
               one.post(OpKind::kAllReduce, -1, 1 - rank, 4, second_stream));
    };
    return acted(2, act, true);
  };
  EXPECT_EQ(verdict_on(crossed(0)), Told("deadlock", {0, 1}));
  EXPECT_EQ(verdict_on(crossed(7)), Told("none", {}));
}

TEST(Verdict, ADevicesWaitDoesNotHoldTheHost) {
  const auto act = [](ActedRank& one, int32_t rank) {
    if (rank == 0) one.tell(EventType::kSyncReturn, one.post(OpKind::kAllReduce));
    if (rank == 1) one.block_in(OpKind::kBarrier, -1, 1);
  };
  Snapshot snapshot = acted(2, act, true);
  for (ProcessState& process : snapshot.processes) process.groups[1].on_device = false;
  EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
}

TEST(Verdict, AScriptThatIsOverMayStillCommunicate) {
  Snapshot snapshot = all_but_first_in_barrier();
  snapshot.processes[0].life = Life::kExiting;
  snapshot.processes[0].left_ago = 5s;
  EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
  snapshot.processes[0].life = Life::kFinalizing;
  EXPECT_EQ(verdict_on(snapshot), Told("left_early", {0}));
}

TEST(Verdict, AListeningThreadIsNoWaitWhileTheScriptIsInBackward) {
  Snapshot snapshot = acted(2, [](ActedRank& one, int32_t rank) {
    if (rank == 0) one.block_in(OpKind::kRecv, 1);
  });
  end_process(snapshot.processes[1], 5s);
  snapshot.processes[0].operations[0].by_main_thread = false;
  EXPECT_EQ(verdict_on(snapshot), Told("left_early", {1}));
  snapshot.processes[0].waits_unseen = true;
  EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
}

TEST(Verdict, ALoggerPutsOffTheStallTimeoutButOnlyBulkDoesSoForEver) {
  const auto is_ended = [](Millis waited, Millis since_bulk) {
    const Limits limits{.stall_timeout = 5s};
    Snapshot snapshot = all_but_first_in_barrier();
    for (ProcessState& process : snapshot.processes) process.quiet_for = waited;
    snapshot.processes[0].activity.unsaved_for = 0s;
    snapshot.processes[0].activity.silent_for = since_bulk;
    const Finding finding = judge(snapshot, limits).at(0);
    return finding.ends_job && still_saving(finding, snapshot, limits).empty();
  };
  EXPECT_FALSE(is_ended(49s, 1h));
  EXPECT_TRUE(is_ended(50s, 1h));
  EXPECT_FALSE(is_ended(1h, 0s));
}

TEST(Verdict, ARankInMpiFinalizeIsNoExitHang) {
  Snapshot snapshot = acted(2, [](ActedRank&, int32_t) {});
  snapshot.processes[0].life = Life::kFinalizing;
  snapshot.processes[0].exiting_for = 1h;
  EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
  end_process(snapshot.processes[1], 1s);
  EXPECT_EQ(verdict_on(snapshot), Told("exit_hang", {0}));
}

TEST(Verdict, AnExitThatMakesProgressIsGivenTimeAndOtherAdvice) {
  Snapshot snapshot{{{.life = Life::kExiting, .is_script = true, .exiting_for = 59s}}};
  ProcessState& process = snapshot.processes[0];
  process.exit_holders = {"thread \"upload\""};
  EXPECT_EQ(verdict_on(snapshot, {.exit_timeout = 3s}), Told("none", {}));
  const auto advises = [&](const char* words) {
    return judge(snapshot, {}).at(0).fix.find(words) != std::string::npos;
  };
  process.exiting_for = 60s;
  EXPECT_TRUE(advises("all is well"));
  process.exiting_for = process.activity.idle_for = 10s;
  EXPECT_TRUE(advises("daemon=True"));
  process.exit_holders.clear();
  EXPECT_TRUE(advises("A library waits"));
}

constexpr Limits kImpatient{.stall_timeout = 5s};

TEST(Verdict, NcclCountsABarrierThatHasNotReturned) {
  const auto act = [](ActedRank& one, int32_t rank) {
    one.tell(EventType::kSyncReturn, one.post(OpKind::kAllReduce));
    const CallRecord barrier{.kind = static_cast<uint32_t>(OpKind::kBarrier), .by_main_thread = 1};
    if (rank > 0) one.tell(EventType::kCall, 2, bytes_of(barrier));
    one.tell(EventType::kBacklog, 0, bytes_of(BacklogRecord{2, 0, rank > 0 ? 1U : 0U}));
  };
  EXPECT_EQ(verdict_on(acted(3, act, true), kImpatient), Told("stalled", {0}));
}

TEST(Verdict, WhatNcclMayHaveEndedIsNoStall) {
  const auto with_backlog = [](int32_t ranks_behind) {
    const auto act = [&](ActedRank& one, int32_t rank) {
      one.tell(EventType::kSyncReturn, one.post(OpKind::kAllReduce));
      one.tell(EventType::kBacklog, 0,
               bytes_of(BacklogRecord{1, 0, rank < ranks_behind ? 1U : 0U}));
    };
    return acted(3, act, true);
  };
  EXPECT_EQ(verdict_on(with_backlog(1), kImpatient), Told("none", {}));
  EXPECT_EQ(verdict_on(with_backlog(2), kImpatient), Told("network", {}));
  const auto exchange = [](ActedRank& one, int32_t rank) {
    one.post(rank == 0 ? OpKind::kSend : OpKind::kRecv, 1 - rank);
  };
  EXPECT_EQ(verdict_on(acted(2, exchange, true), kImpatient), Told("none", {}));
}

TEST(Verdict, WithoutARecorderOnlyTheCountsTellWhatIsPending) {
  const auto with_calls = [](int of_first) {
    const auto act = [&](ActedRank& one, int32_t rank) {
      for (int call = 0; call < (rank == 0 ? of_first : 100); ++call) {
        one.tell(EventType::kSyncReturn, one.post(OpKind::kAllReduce));
      }
      one.tell(EventType::kBacklog, 0, bytes_of(BacklogRecord{100, 0, BacklogRecord::kUnknown}));
    };
    Snapshot snapshot = acted(3, act, true);
    drop_unproved_waits(snapshot);
    return snapshot;
  };
  EXPECT_EQ(verdict_on(with_calls(100), kImpatient), Told("none", {}));
  Snapshot snapshot = with_calls(99);
  EXPECT_EQ(verdict_on(snapshot, kImpatient), Told("stalled", {0}));
  end_process(snapshot.processes[0], 5s);
  EXPECT_EQ(verdict_on(snapshot), Told("left_early", {0}));
}

TEST(Verdict, AnUnwatchedRankIsNamedButNeverBlamed) {
  for (const Role role : {Role::kJoining, Role::kMember}) {
    Snapshot snapshot = all_but_first_in_barrier();
    for (ProcessState& process : snapshot.processes) process.role = role;
    ProcessState& unwatched = snapshot.processes[0];
    unwatched = {
        .id = unwatched.id, .age = 20s, .rank = 0, .world_size = 3, .blind = std::string(kNoAgent)};
    end_process(unwatched, 5s);
    const Finding finding = judge(snapshot, kImpatient).at(0);
    EXPECT_EQ(told(finding), Told("stalled", {0}));
    EXPECT_FALSE(finding.is_proof);
    EXPECT_TRUE(blind_spots(snapshot, 1min).empty());
    EXPECT_TRUE(blind_spots(snapshot, 10s).at(0).starts_with("Rank 0 runs no Python"));
  }
}

TEST(Verdict, AWorkerThatIsAtWorkGetsTenTimesTheLimit) {
  const auto is_ended = [](Millis waited, Millis idle) {
    ProcessState trainer{.is_script = true, .loading_for = waited};
    trainer.workers = {{.activity = {.idle_for = 1h}}, {.activity = {.idle_for = idle}}};
    return judge({{trainer}}, kImpatient).at(0).ends_job;
  };
  EXPECT_TRUE(is_ended(5s, 5s));
  EXPECT_FALSE(is_ended(49s, 0s));
  EXPECT_TRUE(is_ended(50s, 0s));
}

TEST(Verdict, RestartedRanksAreNotComparedWithOldOnes) {
  Snapshot snapshot = acted(2, [](ActedRank& one, int32_t) { one.post(OpKind::kAllReduce); });
  for (ProcessState& old : snapshot.processes) {
    end_process(old, 11s, Failure{.signal = SIGKILL});
    old.joined_ago = 30s;
    old.id.pid += 50;
  }
  snapshot.processes.push_back(all_but_first_in_barrier().processes[1]);
  snapshot.processes.back().world_size = 2;
  for (GroupState& group : snapshot.processes.back().groups) group.members = RankList::up_to(2);
  EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
}

TEST(Verdict, TwoJobsAtOnePlaceProveNothing) {
  Snapshot snapshot = send_ring(2);
  snapshot.merge(send_ring(2));
  EXPECT_EQ(verdict_on(snapshot), Told("none", {}));
}

TEST(Verdict, TheFirstCauseIsNeitherAVictimNorTheLaunchersDoing) {
  Snapshot snapshot = all_but_first_in_barrier();
  end_process(snapshot.processes[1], 3s, Failure{.exception = "reset", .in_communication = true});
  end_process(snapshot.processes[2], 3s, Failure{.signal = SIGTERM});
  end_process(snapshot.processes[0], 3s, Failure{.signal = SIGKILL});
  EXPECT_EQ(told(first_cause(snapshot, {})), Told("rank_died", {0}));
  end_process(snapshot.processes[0], 4s);
  EXPECT_EQ(told(first_cause(snapshot, {})), Told("left_early", {0}));
  // It had left the group, and was still saving when the launcher ended it.
  end_process(snapshot.processes[0], 2s, Failure{.signal = SIGTERM});
  snapshot.processes[0].left_ago = 4s;
  EXPECT_EQ(told(first_cause(snapshot, {})), Told("left_early", {0}));
}

TEST(Verdict, TenThousandRanksFitOneScreen) {
  constexpr int32_t kSize = 10'000;
  const Snapshot snapshot = acted(kSize, [](ActedRank& one, int32_t rank) {
    one.block_in(OpKind::kAllReduce, -1, 0, rank % 50 == 7 ? rank : 4);
  });
  const Finding finding = judge(snapshot, {}).at(0);
  EXPECT_EQ(finding.culprits.size(), kSize / 50);
  EXPECT_LE(std::ranges::count(report_text(finding, snapshot), '\n'), 24);
  EXPECT_EQ(verdict_on(send_ring(kSize)).second.size(), kSize);
}

// Ranks follow one schedule, each at its own pace, and each is seen at a moment of its own.
class RandomJob {
 public:
  RandomJob(uint64_t seed, bool is_faulty) : random_(Key(seed)), size_(random_.between(2, 5)) {
    programs_.resize(size_);
    for (int step = 0; step < 12; ++step) {
      const auto kind = static_cast<OpKind>(random_.below(static_cast<int>(OpKind::kBarrier) + 1));
      const auto group = static_cast<uint32_t>(random_.below(3));
      const int32_t from = random_.between(0, size_ - 1);
      const int32_t to = (from + random_.between(1, size_ - 1)) % size_;
      const bool has_root = kind == OpKind::kBroadcast || kind == OpKind::kReduce ||
                            kind == OpKind::kGather || kind == OpKind::kScatter;
      if (random_.chance(0.5)) {
        programs_[from].push_back({step, OpKind::kSend, to, group, 2});
        programs_[to].push_back({step, OpKind::kRecv, from, group, 2});
        continue;
      }
      for (auto& program : programs_)
        program.push_back({step, kind, has_root ? from : -1, group, size_});
    }
    // One rank then calls a last barrier in another group than the rest.
    for (int32_t rank = 0; rank < size_; ++rank) {
      programs_[rank].push_back({is_faulty && rank == 0 ? -1 : 99, OpKind::kBarrier, -1,
                                 is_faulty && rank == 0 ? 1U : 0U, size_});
      ranks_.emplace_back(rank, size_);
      seen_.processes.push_back(ranks_.back().state());
    }
    next_.resize(size_);
    open_.resize(size_);
  }

  // Lets one rank take a step, if it can.
  void advance() {
    const int32_t rank = random_.between(0, size_ - 1);
    auto& open = open_[rank];
    if (is_waiting_[rank]) {
      const auto& [operation, step] = open.front();
      if (arrived_[step.number] < step.parties) return;
      ranks_[rank].tell(EventType::kWaitOver, operation);
      open.erase(open.begin());
      is_waiting_[rank] = false;
    } else if (!open.empty() && (next_[rank] == programs_[rank].size() || random_.chance(0.6))) {
      std::swap(open.front(), open[random_.below(open.size())]);
      ranks_[rank].wait(open.front().first);
      is_waiting_[rank] = true;
    } else if (next_[rank] < programs_[rank].size()) {
      const Step& step = programs_[rank][next_[rank]++];
      open.emplace_back(ranks_[rank].post(step.kind, step.peer, step.group), step);
      ++arrived_[step.number];
    }
  }

  const Snapshot& look(double share) {
    for (int32_t rank = 0; rank < size_; ++rank) {
      if (!random_.chance(share)) continue;
      ProcessState& process = seen_.processes[rank] = ranks_[rank].state();
      if (next_[rank] == programs_[rank].size() && open_[rank].empty()) end_process(process, 5s);
    }
    return seen_;
  }

 private:
  struct Step {
    int number;
    OpKind kind;
    int32_t peer;
    uint32_t group;
    int32_t parties;
  };

  Random random_;
  int32_t size_;
  std::vector<std::vector<Step>> programs_;
  std::vector<ActedRank> ranks_;
  std::vector<size_t> next_;
  std::vector<std::vector<std::pair<uint64_t, Step>>> open_;
  std::map<int32_t, bool> is_waiting_;
  std::map<int, int32_t> arrived_;
  Snapshot seen_;
};

TEST(Verdict, NoCorrectProgramIsEverAccused) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    RandomJob job(seed, false);
    for (int moment = 0; moment < 40; ++moment) {
      for (int step = 0; step < 6; ++step) job.advance();
      ASSERT_EQ(verdict_on(job.look(0.4)), Told("none", {})) << seed;
    }
  }
}

TEST(Verdict, ARandomProgramThatEndsInACycleIsCaught) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    RandomJob job(seed, true);
    for (int step = 0; step < 2000; ++step) job.advance();
    ASSERT_EQ(verdict_on(job.look(1)).first, "deadlock") << seed;
  }
}

bool orders_an_end(const VerdictPolicy::Decisions& decisions) {
  return std::ranges::count(decisions.orders, Order::Kind::kEnd, &Order::kind) > 0;
}

TEST(VerdictPolicy, ReportsAtOnceButEndsNobodyWhileARankSaves) {
  Snapshot snapshot = all_but_first_in_barrier();
  for (ProcessState& process : snapshot.processes) process.age = process.joined_ago = 2h;
  ProcessState& saver = snapshot.processes[0];
  saver.role = Role::kLeft;
  saver.left_ago = 1h;
  saver.activity.unsaved_for = 0s;
  VerdictPolicy policy({});
  std::string text;
  for (Millis now = 0s; now < 1min; now += 1s) {
    const VerdictPolicy::Decisions decisions = policy.step(snapshot, now);
    text += decisions.text;
    EXPECT_FALSE(orders_an_end(decisions));
    EXPECT_EQ(text.find("left_early") != std::string::npos, now >= 2s);
  }
  end_process(saver, 1h);
  EXPECT_TRUE(orders_an_end(policy.step(snapshot, 1min)));
  EXPECT_TRUE(policy.finish(snapshot).is_failure);
}

TEST(VerdictPolicy, ALimitEndsNoWaitThatIsOverMeanwhile) {
  VerdictPolicy policy({.stall_timeout = 5s});
  EXPECT_FALSE(policy.step(all_but_first_in_barrier(), 0s).orders.empty());
  const Snapshot healthy = acted(3, [](ActedRank&, int32_t) {});
  EXPECT_TRUE(policy.step(healthy, 2s).orders.empty());
  EXPECT_EQ(policy.finish(healthy).finding.verdict, Verdict::kNone);
}

TEST(VerdictPolicy, TellsOnceOfEachAttemptThatItNeverSawEnd) {
  Snapshot snapshot;
  for (const int32_t attempt : {0, 1, 2}) {
    for (ProcessState process : acted(2, [](ActedRank&, int32_t) {}).processes) {
      process.id.pid += 10 * attempt;
      process.age = process.joined_ago = 20ms * (2 - attempt);
      if (attempt < 2) {
        const int signal = process.rank == attempt ? SIGKILL : SIGTERM;
        end_process(process, process.age - 20ms, Failure{.signal = signal});
      }
      snapshot.processes.push_back(process);
    }
  }
  VerdictPolicy policy({});
  EXPECT_NE(policy.step(snapshot, 0s).text, "");
  EXPECT_EQ(policy.step(snapshot, 1s).text, "");
  const VerdictPolicy::Outcome outcome = policy.finish(snapshot);
  EXPECT_EQ(outcome.finding.verdict, Verdict::kNone);
  ASSERT_EQ(outcome.earlier.size(), 2);
  EXPECT_EQ(told(outcome.earlier[0]), Told("rank_died", {0}));
  EXPECT_EQ(told(outcome.earlier[1]), Told("rank_died", {1}));
}

TEST(Verdict, ARestartedRankDoesNotStandInForOneThatNeverJoined) {
  Snapshot snapshot{{{.id = {1, 1}, .age = 9s, .rank = 0, .world_size = 2, .role = Role::kJoining},
                     {.id = {1, 2}, .age = 9s, .rank = 1, .world_size = 2},
                     {.id = {1, 3}, .age = 1s, .rank = 1, .world_size = 2}}};
  end_process(snapshot.processes[1], 2s, Failure{.code = 1});
  end_process(snapshot.processes[0], 1s, Failure{.signal = SIGTERM});
  EXPECT_EQ(told(first_cause(snapshot, {})), Told("never_joined", {1}));
}

TEST(Snapshot, SurvivesItsEncodingAndAnyDamageToIt) {
  Snapshot snapshot = send_ring(3);
  snapshot.processes[0].notes["profile"] = std::string("\xff\0", 2);
  snapshot.processes[0].host = "\x1b[2J\xff";
  const Bytes bytes = encode(snapshot);
  EXPECT_EQ(as_text(encode(decode_snapshot(bytes.view())).view()), as_text(bytes.view()));
  EXPECT_EQ(verdict_on(decode_snapshot(bytes.view())), Told("deadlock", {0, 1, 2}));

  Random random(Key(1));
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    Bytes damaged(bytes.view());
    damaged.data()[random.below(damaged.size())] =
        static_cast<uint8_t>(random.below(round % 2 ? 5 : 256));
    try {
      const Snapshot decoded = decode_snapshot(damaged.view());
      first_cause(decoded, {});
      for (const Finding& finding : judge(decoded, {.stall_warning = 1s})) {
        EXPECT_EQ(report_text(finding, decoded).find('\x1b'), std::string::npos);
      }
    } catch (const DataError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(Journal, WrapsAroundAndEndsWhenItsReaderFallsBehind) {
  Journal journal(256);
  JournalReader reader(journal.memory());
  std::string latest;
  const auto keep = [&](const Event&, ByteView body) { latest = as_text(body); };
  for (int round = 1; round < 100; ++round) {
    const std::string text(round, static_cast<char>(round));
    journal.intern(text);
    reader.read(keep);
    ASSERT_EQ(latest, text);
  }
  for (int round = 0; round < 20; ++round) journal.write(EventType::kLeave);
  EXPECT_THROW(reader.read(keep), DataError);
}

TEST(RankTracker, KeepsNoThreadOfARecordThatItRefuses) {
  RankTracker tracker;
  tracker.apply({.type = EventType::kJoin}, bytes_of(Place{0, 1}), 0ms);
  EXPECT_THROW(tracker.apply({.type = EventType::kThreads}, bytes_of(ThreadRecord{1, 99}), 0ms),
               DataError);
  ProcessState state;
  tracker.describe(state, 1s);
  EXPECT_FALSE(state.knows_threads);
}

TEST(RankList, KeepsAnyOrderAndNamesRuns) {
  const Ranks ranks{8, 6, 4, 0, 1, 2, 9};
  EXPECT_EQ(RankList::of(ranks).ranks(), ranks);
  EXPECT_EQ(RankList::of(ranks).at(3), 0);
  EXPECT_FALSE(RankList::of(ranks).lies_within(9));
  EXPECT_EQ(name_ranks(Ranks{0, 1, 2, 5, 6}), "ranks 0-2, 5 and 6");
}

}  // namespace
}  // namespace stoker::watch

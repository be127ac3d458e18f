// The time that a verdict and its report take over 10,000 simulated ranks. The target is a second.
#include <benchmark/benchmark.h>

#include "stoker/watch/supervisor/report.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

constexpr int32_t kRanks = 10'000;
constexpr int32_t kNodeSize = 8;
constexpr uint64_t kHistory = 200;

// It has made 200 calls in the world and as many in its node's group, and has long been quiet.
ProcessState quiet_rank(int32_t rank) {
  ProcessState process{.id = {1, rank}, .rank = rank, .world_size = kRanks, .role = Role::kMember};
  process.calls = {{OpKind::kAllReduce, 1024, "float32", -1, 0, "train.py:10"}};
  const RankList node{{{rank - rank % kNodeSize, kNodeSize, 1}}};
  for (const RankList& members : {RankList::up_to(kRanks), node}) {
    process.groups.push_back(
        {.members = members, .collectives = kHistory, .history = std::vector<uint32_t>(kHistory)});
  }
  process.quiet_for = process.activity.silent_for = process.activity.idle_for = 1min;
  process.age = process.joined_ago = 1h;
  process.knows_threads = true;
  return process;
}

void block(ProcessState& process, const Call& call) {
  GroupState& world = process.groups.front();
  process.calls.push_back(call);
  process.operations = {{0, 1, is_collective(call.kind) ? kHistory : 0, 0, Wait::kBlocking, true}};
  if (is_collective(call.kind)) {
    ++world.collectives;
    world.history.push_back(1);
  } else {
    world.messages = {{call.peer, 0, 1, 0}};
  }
}

void verdict(benchmark::State& state, Verdict expected) {
  Snapshot snapshot;
  for (int32_t rank = 0; rank < kRanks; ++rank) {
    ProcessState& process = snapshot.processes.emplace_back(quiet_rank(rank));
    if (expected == Verdict::kDeadlock) {
      block(process, {OpKind::kSend, 4, "float32", (rank + 1) % kRanks});
    } else if (rank != kRanks / 2) {
      block(process, {OpKind::kBarrier});
    } else if (expected == Verdict::kMismatch) {
      block(process, {OpKind::kAllReduce, 1, "float32"});
    } else if (expected == Verdict::kLeftEarly) {
      process.life = Life::kEnded;
      process.left_ago = 2s;
    }
  }
  for ([[maybe_unused]] auto round : state) {
    const std::vector<Finding> findings = judge(snapshot, {});
    if (findings.empty() || findings.front().verdict != expected) {
      state.SkipWithError("the verdict is wrong");
      break;
    }
    benchmark::DoNotOptimize(report_text(findings.front(), snapshot));
  }
}

BENCHMARK_CAPTURE(verdict, mismatch, Verdict::kMismatch);
BENCHMARK_CAPTURE(verdict, deadlock, Verdict::kDeadlock);
BENCHMARK_CAPTURE(verdict, left_early, Verdict::kLeftEarly);
BENCHMARK_CAPTURE(verdict, stalled, Verdict::kStalled);

}  // namespace
}  // namespace stoker::watch

BENCHMARK_MAIN();

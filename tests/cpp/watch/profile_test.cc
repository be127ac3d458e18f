// The profile's recorder on a made-up clock, its verdicts, and its notes.
#include <gtest/gtest.h>

#include "stoker/profile/profile_recorder.h"

namespace stoker::profile {
namespace {

using namespace std::chrono_literals;

TEST(Profile, CountsOnlyTheLastAllReduceOfAStepAndNoPause) {
  ProfileBoard board;
  ProfileRecorder recorder(board);
  ProfileRecorder::Pass pass;
  Clock::time_point now = Clock::now();
  for (int step = 0; step < 50; ++step) {
    recorder.deliver(pass, now, now + 10ms);
    now += 10ms;
    recorder.communicate(watch::OpKind::kAllReduce, now + 50ms, now + 90ms, false);
    recorder.communicate(watch::OpKind::kAllReduce, now + 20ms, now + 60ms, false);
    recorder.communicate(watch::OpKind::kRecv, now, now + 90ms, false);
    now += 90ms;
    if (step != 20) continue;
    recorder.communicate(watch::OpKind::kBarrier, now, now + 1min, true);
    now += 1min;
  }
  const RankProfile profile = *decode_profile(encode(*recorder.profile()));
  EXPECT_NEAR(profile.data_seconds / profile.seconds, 0.1, 1e-6);
  EXPECT_NEAR(profile.peer_seconds / profile.seconds, 0.4, 1e-6);
  EXPECT_EQ(decode_spans(encode(board.spans())).size(), board.spans().size());
  EXPECT_GT(board.spans().size(), 100U);
}

ProfileVerdict verdict_on_waits(std::initializer_list<std::pair<double, double>> waits,
                                bool sees_peers = true) {
  std::vector<RankProfile> ranks;
  for (const auto& [data, peers] : waits) {
    ranks.push_back({.rank = static_cast<int>(ranks.size()),
                     .sees_peers = sees_peers,
                     .loader = LoaderFacts{"Samples"},
                     .steps = 10,
                     .seconds = 1,
                     .data_seconds = data,
                     .peer_seconds = peers});
  }
  return judge_profile(ranks);
}

TEST(Profile, NamesWhatCostsTheMost) {
  EXPECT_EQ(verdict_on_waits({}).limit, "unknown");
  EXPECT_EQ(verdict_on_waits({{0.02, 0.05}, {0.01, 0.03}}).limit, "model");
  EXPECT_EQ(verdict_on_waits({{0.5, 0.15}, {0.6, 0.03}}).limit, "data");
  EXPECT_EQ(verdict_on_waits({{0, 0.5}, {0, 0.45}}).limit, "communication");
  const ProfileVerdict slow = verdict_on_waits({{0, 0.6}, {0, 0.1}, {0, 0.6}});
  EXPECT_EQ(slow.limit, "slow_rank");
  EXPECT_EQ(slow.slowest_rank, 1);
}

TEST(Profile, ClaimsNothingOfWaitsOnADevice) {
  const ProfileVerdict fed = verdict_on_waits({{0, 0}, {0, 0}}, false);
  EXPECT_FALSE(fed.slowest_rank);
  EXPECT_NE(fed.message.find("cannot see"), std::string::npos);
  EXPECT_EQ(verdict_on_waits({{0, 0}, {0.5, 0}}, false).slowest_rank, 1);
}

TEST(Profile, DropsNotesThatItDidNotWrite) {
  for (const char* note :
       {"", "[]", "{", R"({"version":2})", R"({"version":1,"steps":"x"})",
        R"({"version":1,"spans":[9,0,0,0]})", R"({"version":1,"spans":[2,99,0,0]})",
        R"({"version":1,"spans":[0,0,-1,0]})"}) {
    EXPECT_FALSE(decode_profile(note)) << note;
    EXPECT_TRUE(decode_spans(note).empty()) << note;
  }
}

}  // namespace
}  // namespace stoker::profile

// Traces, and the small measures that statistics rest on.
#include "stoker/metrics/trace.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "stoker/base/error.h"
#include "stoker/metrics/step_times.h"
#include "stoker/metrics/thread_usage.h"
#include "stoker/os/mount.h"
#include "stoker/text/humanize.h"
#include "support/temp_dir.h"

namespace stoker::test {
namespace {

using namespace std::chrono_literals;

class Trace : public testing::Test {
 protected:
  using Mode = TraceFile::Mode;

  // Throws unless the file is whole JSON.
  std::vector<nlohmann::json> events(std::string_view phase = "X") const {
    std::vector<nlohmann::json> found;
    for (const nlohmann::json& event : nlohmann::json::parse(dir.read("t.json"))) {
      if (event.at("ph") == phase) found.push_back(event);
    }
    return found;
  }

  const TempDir dir;
  const std::string path = dir.path("t.json");
  const Clock::time_point now = Clock::now();
};

TEST_F(Trace, IsWholeFromTheStartAndKeepsAnyNameAsText) {
  dir.write("t.json", "an older trace");
  TraceFile trace(path, Mode::kReplace, "rank 0");
  EXPECT_EQ(events("M").at(0)["args"]["name"], "rank 0");

  trace.span(trace.track("reader"), "read", now, now + 1500us,
             {{"file", "a\"b\\c\n\x1b\xff\xc3\xa9.jpg"}, {"bytes", uint64_t{7}}});
  trace.flush();
  const nlohmann::json event = events().at(0);
  EXPECT_EQ(event["args"]["file"], "a\"b\\c\\x0a\\x1b\\xff\xc3\xa9.jpg");
  EXPECT_EQ(event["args"]["bytes"], 7);
  EXPECT_EQ(event["dur"], 1500);
  EXPECT_EQ(event["tid"], events("M").at(1)["tid"]);
}

TEST_F(Trace, WritesUnaskedAsTimePasses) {
  TraceFile trace(path, Mode::kReplace, "");
  trace.span(trace.track("a"), "late", now, Clock::now() + 1s);
  EXPECT_EQ(events().size(), 1U);
}

TEST_F(Trace, LosesNothingAmongThreadsAndWriters) {
  {
    TraceFile first(path, Mode::kReplace, "first");
    TraceFile second(path, Mode::kJoin, "second");
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (uint64_t i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] {
        TraceFile& trace = i % 2 == 0 ? first : second;
        for (uint64_t n = 0; n < 1000; ++n) {
          trace.span(trace.track(std::to_string(i)), "x", now, now, {{"n", 4 * n + i}});
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
  std::set<uint64_t> numbers, tracks;
  for (const nlohmann::json& event : events()) {
    numbers.insert(event["args"]["n"].get<uint64_t>());
    tracks.insert(event["tid"].get<uint64_t>());
  }
  EXPECT_EQ(numbers.size(), 4000U);
  EXPECT_EQ(tracks.size(), 4U);
}

TEST_F(Trace, MendsAWriteThatWasKilledAtAnyByte) {
  {
    TraceFile trace(path, Mode::kReplace, "killed");
    trace.span(trace.track("a"), "lost", now, now);
  }
  const std::string whole = dir.read("t.json");
  for (size_t size = 0; size <= whole.size(); ++size) {
    dir.write("t.json", std::string_view(whole).substr(0, size));
    const TraceFile trace(path, Mode::kJoin, "next");
    ASSERT_EQ(events("M").back()["args"]["name"], "next") << size;
  }
}

TEST_F(Trace, StopsWhenFullAndSaysSo) {
  TraceFile trace(path, Mode::kReplace, "", 1, 2000);
  for (int i = 0; i < 100; ++i) {
    trace.span(trace.track("a"), "x", now, now);
    trace.flush();
  }
  EXPECT_LT(dir.read("t.json").size(), 2200U);
  EXPECT_GT(events().size(), 10U);
  EXPECT_EQ(events("i").size(), 1U);
}

TEST_F(Trace, RefusesAMissingFolderAndKeepsRanksApart) {
  EXPECT_THROW(TraceFile(dir.path("no/t.json"), Mode::kReplace, ""), IoError);
  EXPECT_EQ(trace_path_of_rank("a/t.json", 0), "a/t.json");
  EXPECT_EQ(trace_path_of_rank("a/t.json", 3), "a/t.rank3.json");
  EXPECT_EQ(trace_path_of_rank("a.b/t", 3), "a.b/t.rank3");
  EXPECT_EQ(trace_path_of_rank(".t", 3), ".t.rank3");
}

TEST(Figures, HaveFewDigits) {
  EXPECT_EQ(about(0.254), "0.25");
  EXPECT_EQ(about(9.97), "10");
  EXPECT_EQ(about(12'345), "12,300");
  EXPECT_EQ(about(2'299'999), "2,300,000");
  EXPECT_EQ(about(0.00001), "0");
  EXPECT_EQ(about_seconds(0.00314), "3.1 ms");
  EXPECT_EQ(about_seconds(0.9999), "1 s");
  EXPECT_EQ(about_bytes(999'900), "1 MB");
}

TEST(Mount, IsTheDeepestAndLatestThatHoldsThePath) {
  constexpr std::string_view kTable =
      "/dev/a / ext4 rw 0 0\nauto /data autofs rw 0 0\nbroken\n"
      "host:/x /data nfs4 rw 0 0\n/dev/b /data/my\\040disk xfs rw 0 0\n";
  EXPECT_EQ(find_mount(kTable, "/data/train").source, "host:/x");
  EXPECT_TRUE(find_mount(kTable, "/data").is_remote());
  EXPECT_EQ(find_mount(kTable, "/database").type, "ext4");
  EXPECT_EQ(find_mount(kTable, "/data/my disk/a").type, "xfs");
  EXPECT_FALSE(find_mount(kTable, "/data/my disk/a").is_remote());
  EXPECT_FALSE(mount_of(".").type.empty());
}

TEST(StepTimes, SetApartOnlyRareAndVeryLongSteps) {
  StepTimes steps;
  for (int i = 0; i < 99; ++i) steps.add({.seconds = 0.01});
  steps.add({.seconds = 60, .peer_seconds = 59});
  EXPECT_NEAR(steps.without_pauses(0).seconds, 1, 1e-9);
  EXPECT_EQ(steps.without_pauses(0).peer_seconds, 0);
  // As where every fifth step waits for the GPU.
  for (int i = 0; i < 24; ++i) steps.add({.seconds = 1});
  EXPECT_NEAR(steps.without_pauses(0).seconds, 84.99, 1e-9);
}

TEST(ThreadUsage, TellsComputingFromSleepingAndReading) {
  const TempDir dir;
  dir.write("file", std::string(5000, 'x'));
  ThreadUsageMeter meter;

  meter.start();
  for (const auto end = ThreadTimes::now().cpu + 20ms; ThreadTimes::now().cpu < end;) {
  }
  const ThreadUsage computing = meter.stop();
  EXPECT_GE(computing.cpu_seconds, 0.019);
  EXPECT_LT(computing.blocked_seconds, computing.seconds / 2);

  meter.start();
  std::this_thread::sleep_for(50ms);
  EXPECT_GE(meter.stop().blocked_seconds, 0.02);

  meter.start();
  dir.read("file");
  std::this_thread::sleep_for(50ms);
  EXPECT_GE(meter.stop().storage_seconds, 0.02);
}

}  // namespace
}  // namespace stoker::test

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "stoker/base/error.h"
#include "stoker/ledger/writer.h"
#include "stoker/repro/command_runner.h"
#include "stoker/repro/inquiry.h"
#include "stoker/repro/seeds.h"
#include "support/temp_dir.h"

namespace stoker::repro {
namespace {

using ledger::Stage;

// A line is "NAME INPUTS > OUTPUTS". A name may end in "?" (random), "!" (uninitialized) or "<"
// (backward), and have its arguments after a colon.
std::string trace_text(const std::vector<std::string>& calls) {
  std::string text = "stoker-trace 1\n";
  for (const std::string& call : calls) {
    const size_t space = call.find(' ');
    const size_t arrow = call.find('>');
    const std::string head = call.substr(0, space);
    const std::string name = head.substr(0, head.find_first_of("?!<:"));
    text += name + (head.ends_with('?')   ? "\trandom"
                    : head.ends_with('!') ? "\tuninitialized"
                                          : "\tplain");
    text += (head.ends_with('<') ? "\tbackward\t" : "\tforward\t") + head + "\t";
    text += (arrow > space + 1 ? call.substr(space + 1, arrow - space - 2) : "") + "\t";
    text += call.substr(arrow + 2) + "\tfc\tLinear\ttrain.py\t7\ty = fc(x)\n";
  }
  return text;
}

Trace trace_of(const std::vector<std::string>& calls) {
  std::istringstream text(trace_text(calls));
  return parse_trace(text, "a.trace");
}

// The ledger of `a` holds the value f0.
std::string blamed(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  const std::optional<Origin> origin = find_origin(trace_of(a), trace_of(b), {{0xf0}});
  if (!origin) return "nothing";
  constexpr std::array kKinds = {"",          "random ",  "uninitialized ",
                                 "argument ", "outside ", "other "};
  return kKinds.at(static_cast<size_t>(origin->kind)) + origin->call.name;
}

TEST(Origin, IsTheCallWithEqualInputsAndUnequalOutputs) {
  const std::vector<std::string> a = {"mm 1@1 > 2@2+", "sum 2@2 > 30@3+", "mul 30@3 > f0@4+"};
  EXPECT_EQ(blamed(a, {"mm 1@1 > 2@2+", "sum 2@2 > 31@3+", "mul 31@3 > f1@4+"}), "sum");
  EXPECT_EQ(blamed(a, a), "nothing");
}

TEST(Origin, DoesNotRestOnPositionsOrAddresses) {
  std::vector<std::string> b = {"mm 1@a > 2@b+", "sum 2@b > 31@c+", "mul 31@c > f1@d+",
                                "log 2@b > 77@e+", "sum 77@e > 78@f+"};
  std::ranges::sort(b);
  do {
    ASSERT_EQ(blamed({"mm 1@1 > 2@2+", "sum 2@2 > 30@3+", "mul 30@3 > f0@4+"}, b), "sum");
  } while (std::ranges::next_permutation(b).found);
}

TEST(Origin, FollowsViewsAndWritesInPlace) {
  EXPECT_EQ(blamed({"zeros > 0@1+", "put 0@1 5@2 > 60@1", "add 9@3 70@1 > f0@3"},
                   {"zeros > 0@1+", "put 0@1 5@2 > 61@1", "add 9@3 71@1 > f1@3"}),
            "put");
}

TEST(Origin, IsNoDifferenceThatMissesTheResults) {
  // The norm is only logged, and its storage is then used again.
  EXPECT_EQ(blamed({"norm 1@1 > 20@2+", "sum 1@1 > 30@2+", "mul 30@2 > f0@4+"},
                   {"norm 1@1 > 21@2+", "sum 1@1 > 31@2+", "mul 31@2 > f1@4+"}),
            "sum");
  // Rounding heals the first.
  EXPECT_EQ(blamed({"mm 1@1 > 20@2+", "round 20@2 > 5@3+", "sum 5@3 > f0@4+"},
                   {"mm 1@1 > 21@2+", "round 21@2 > 5@3+", "sum 5@3 > f1@4+"}),
            "sum");
}

TEST(Origin, UnwrittenMemoryHidesNoCulprit) {
  EXPECT_EQ(blamed({"empty! > e0@1+", "copy e0@1 2@2 > 2@1", "sum 2@1 > f0@3+"},
                   {"empty! > e1@1+", "copy e1@1 2@2 > 2@1", "sum 2@1 > f1@3+"}),
            "sum");
  EXPECT_EQ(blamed({"lstm 1@1 > 2@2+ e0@3+", "sum< 2@2 > 40@4+", "back< 40@4 e0@3 > f0@5+"},
                   {"lstm 1@1 > 2@2+ e1@3+", "sum< 2@2 > 41@4+", "back< 41@4 e1@3 > f1@5+"}),
            "sum");
  EXPECT_EQ(blamed({"conv< 1@1 > 2@2+ f0@3+"}, {"conv< 1@1 > 2@2+ f1@3+"}), "conv");
}

TEST(Origin, TellsWhatIsNoOperatorsFault) {
  EXPECT_EQ(blamed({"empty! > e0@1+", "normal? e0@1 > 20@1", "add 1@2 20@1 > f0@3+"},
                   {"empty! > e1@1+", "normal? e1@1 > 21@1", "add 1@2 21@1 > f1@3+"}),
            "random normal");
  EXPECT_EQ(blamed({"empty! > e0@1+", "add 1@2 e0@1 > f0@3+"},
                   {"empty! > e1@1+", "add 1@2 e1@1 > f1@3+"}),
            "uninitialized empty");
  EXPECT_EQ(blamed({"add 1@1 20@2 > 30@3+", "mul 30@3 > f0@4+"},
                   {"add 1@1 21@2 > 31@3+", "mul 31@3 > f1@4+"}),
            "outside add");
  EXPECT_EQ(blamed({"bernoulli? 20@1 > f0@2+"}, {"bernoulli? 21@1 > f1@2+"}), "outside bernoulli");
  EXPECT_EQ(blamed({"mul:2 1@1 > f0@2+"}, {"mul:3 1@1 > f1@2+"}), "argument mul");
  EXPECT_EQ(blamed({"mul 1@1 > f0@2+"}, {"add 1@1 > f1@2+"}), "other mul");
}

TEST(Origin, IsTheFirstDrawThatOnlyOneRunMade) {
  const auto extra = [](const std::vector<std::string>& a, const std::vector<std::string>& b) {
    std::array<Trace, 2> traces = {trace_of(a), trace_of(b)};
    for (Trace& trace : traces) {
      for (OperatorCall& call : trace) call.kind = OperatorCall::Kind::kDraw;
    }
    const std::optional<Origin> origin = find_draw(traces[0], traces[1]);
    return origin ? origin->call.name : "nothing";
  };
  const std::vector<std::string> plain = {"start > a@0", "seed > 1@0", "drop > 2@0", "drop > 3@0"};
  const std::vector<std::string> logs = {"start > b@0", "seed > 1@0", "log > 2@0", "drop > 3@0",
                                         "drop > 4@0"};
  EXPECT_EQ(extra(plain, logs), "log");
  EXPECT_EQ(extra(logs, plain), "log");
  EXPECT_EQ(extra(plain, plain), "nothing");
  EXPECT_EQ(extra(plain, {"start > b@0", "seed > 5@0", "log > 6@0"}), "nothing");
  EXPECT_EQ(extra({}, plain), "nothing");
}

TEST(OperatorTrace, SurvivesAnyDamage) {
  const std::string whole = trace_text({"mm 1@1 2@2 > 3@3+", "rand? > 4@4+"});
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string text = whole;
    text[random() % text.size()] = "\t\n @+x\xff"[random() % 7];
    std::istringstream stream(text);
    try {
      const Trace trace = parse_trace(stream, "a.trace");
      EXPECT_FALSE(find_origin(trace, trace, {{3, 4}}));
    } catch (const DataError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

ledger::Report parted(uint64_t step, Stage stage, const std::string& tensor = "w") {
  ledger::Report report;
  report.place = {step, step, step, 0};
  report.stage = stage;
  report.tensor = tensor;
  return report;
}

TEST(Trust, GoesAsFarAsTheLedgersAreEqual) {
  const ledger::Report originals = parted(3, Stage::kGradient);
  ledger::Report same;
  same.identical = true;
  EXPECT_EQ(trust_in(originals, same), Trust::kExact);
  EXPECT_EQ(trust_in(originals, originals), Trust::kAsFar);
  EXPECT_EQ(trust_in(originals, parted(3, Stage::kParameter)), Trust::kAsFar);
  EXPECT_EQ(trust_in(originals, parted(1, Stage::kGradient)), Trust::kEarlier);
  EXPECT_EQ(trust_in(originals, parted(3, Stage::kGradient, "other")), Trust::kNone);
  EXPECT_EQ(trust_in(originals, parted(3, Stage::kBatch)), Trust::kNone);
  EXPECT_EQ(trust_in(originals, parted(0, Stage::kInitial)), Trust::kNone);
  EXPECT_EQ(trust_in(originals, {}), Trust::kNone);
}

// A job of four steps, each with one operator whose result is the gradient.
class ScriptedJob final : public Runner {
 public:
  // What is added to that result, given the run's number, its plan and the step.
  using Error = std::function<uint64_t(size_t, const RunPlan&, uint64_t)>;

  explicit ScriptedJob(Error error) : error_(std::move(error)) {}

  FinishedRun run(const RunPlan& plan) override {
    const size_t number = runs++;
    const std::string name = std::to_string(number);
    ledger::Writer writer;
    writer.open(root_.path(name), {});
    const auto variable = [&](const std::string& key) {
      return plan.variables.contains(key) ? *plan.variables.at(key) : "4";
    };
    writer.set_facts({{"torch.threads", variable("OMP_NUM_THREADS")},
                      {"python.hash", variable("PYTHONHASHSEED")}});
    const auto add = [&](ledger::Kind kind, const std::string& tensor, uint64_t value) {
      writer.add(kind, {&tensor, 1}, {&value, 1});
    };
    add(ledger::Kind::kInitial, "w", 1);
    for (uint64_t step = 0; step < plan.steps.value_or(4); ++step) {
      const uint64_t error = error_(number, plan, step);
      add(ledger::Kind::kGradients, "w", 0x10 + error % 10);
      add(ledger::Kind::kGradients, "z", error / 10);
      writer.finish_step(0, true);
      if (plan.traced_step != step) continue;
      root_.write(name + "/rank-0.trace",
                  trace_text({"sum 1@1 > 1" + std::to_string(error % 10) + "@2+"}));
    }
    writer.finish({plan.steps ? ledger::Ending::kStopped : ledger::Ending::kExited, "", ""});
    return {root_.path(name), plan.purpose};
  }

  void say(const std::string& /*sentence*/) override {}

  size_t runs = 0;

 private:
  test::TempDir root_;
  Error error_;
};

TEST(Inquiry, TriesARaceAgain) {
  ScriptedJob job([](size_t run, auto&, uint64_t step) { return step == 2 && run % 4 == 1; });
  const Comparison found = inquire(job, {}).comparison;
  ASSERT_TRUE(found.culprit);
  EXPECT_EQ(found.report.cause.kind, "operator");
  EXPECT_EQ(found.culprit->step, 2);
  EXPECT_EQ(job.runs, 6);
}

TEST(Inquiry, FollowsARaceToAnEarlierStep) {
  ScriptedJob job([](size_t run, auto&, uint64_t step) { return step == 2 || run > 1 ? run : 0; });
  const Comparison found = inquire(job, {}).comparison;
  ASSERT_TRUE(found.culprit);
  EXPECT_EQ(found.report.place->step, 2);
  EXPECT_EQ(found.culprit->step, 0);
}

TEST(Inquiry, GivesUpOnARaceThatDoesNotComeBack) {
  ScriptedJob job([](size_t run, auto&, uint64_t) { return run == 1; });
  const Comparison found = inquire(job, {}).comparison;
  EXPECT_FALSE(found.report.identical || found.culprit || found.report.cause.certain);
  EXPECT_EQ(to_text(found.report).find("stoker repro"), std::string::npos);
}

TEST(Inquiry, BlamesNothingWhereTracingChangesTheStep) {
  ScriptedJob job([](size_t run, const RunPlan& plan, uint64_t step) {
    return step == 1 ? run + (plan.traced_step ? 10 : 0) : 0;
  });
  const Comparison found = inquire(job, {}).comparison;
  EXPECT_FALSE(found.culprit);
  EXPECT_NE(found.report.notes.back().find("not trusted"), std::string::npos);
}

TEST(Inquiry, IsCertainOfASettingOnlyIfTheChangedRunRepeats) {
  for (const bool races : {false, true}) {
    ScriptedJob job([&](size_t run, const RunPlan& plan, uint64_t) -> uint64_t {
      if (!plan.variables.contains("OMP_NUM_THREADS")) return 0;
      return races ? run : 1;
    });
    const Inquiry found = inquire(job, {.vary = true});
    EXPECT_EQ(found.comparison.report.cause.kind, "threads");
    EXPECT_EQ(found.comparison.report.cause.certain, !races);
    EXPECT_TRUE(found.comparison.culprit);
    EXPECT_EQ(std::ranges::count_if(found.variations, &Variation::matters), 1);
  }
}

std::string metric_in(const std::string& pattern, const std::string& output) {
  std::istringstream stream(output);
  return Metric(pattern).last_match(stream).value_or("none");
}

TEST(Metric, IsTheLastMatchInAnyLine) {
  EXPECT_EQ(metric_in(R"(acc (\d+))", "acc 1\nacc 2 acc 3\rloss 4\n"), "3");
  EXPECT_EQ(metric_in(R"(^\d+$)", "12\r\nx 13"), "12");
  EXPECT_EQ(metric_in("acc (.*)", "loss 1"), "none");
  for (size_t before = 1015; before < 2060; before += before == 1030 ? 1005 : 1) {
    ASSERT_EQ(metric_in(R"(\d+)", std::string(before, '.') + "123456" + std::string(2100, '.')),
              "123456");
  }
  EXPECT_THROW(Metric("(("), UsageError);
}

TEST(Spread, HasTheSamplesDeviation) {
  const Spread spread = spread_of({{1e9 + 4, 1e9 + 1, 1e9 + 7}});
  EXPECT_EQ(spread.mean, 1e9 + 4);
  EXPECT_EQ(spread.deviation, 3);
  EXPECT_EQ(spread.most - spread.least, 6);
  EXPECT_EQ(spread_of({{0.1, 0.1, 0.1}}).deviation, 0);
}

TEST(Marks, AreFilledOnceWhereverTheyStand) {
  EXPECT_EQ(fill_mark({"{run}", "--to={run}/a:{run}", "{}"}, kRunMark, "/{run}"),
            (std::vector<std::string>{"/{run}", "--to=/{run}/a:/{run}", "{}"}));
}

}  // namespace
}  // namespace stoker::repro

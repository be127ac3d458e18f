#include "stoker/ledger/compare.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>

#include "stoker/base/error.h"
#include "stoker/ledger/follower.h"
#include "stoker/ledger/writer.h"
#include "stoker/text/text.h"
#include "support/temp_dir.h"

namespace stoker::ledger {
namespace {

using Tensors = std::map<std::string, uint64_t>;

// One step of a made-up run, which a test edits before it is written.
struct Draft {
  uint64_t number;
  uint32_t rank;
  uint32_t optimizer = 0;
  bool full = true;
  Facts facts;
  std::vector<Batch> batches;
  int evaluation_batches = 0;
  std::map<Kind, Tensors> sections;

  Tensors& operator[](Kind kind) { return sections[kind]; }
  std::vector<uint64_t>& rows(size_t field) { return batches.at(0).fields.at(field).rows; }
};

using Edit = std::function<void(Draft&)>;

struct Plan {
  Edit edit = [](Draft&) {};
  uint64_t first = 0;
  uint64_t end = 8;
  uint32_t ranks = 1;
  std::optional<End> ending = End{Ending::kExited, "final", ""};
};

Draft draft_of(uint64_t number, uint32_t rank, bool is_first) {
  const uint64_t n = number * 100;
  Draft draft{number, rank, 0, true, {{"torch.threads", "1"}, {"loader0.num_workers", "0"}},
              {},     0,    {}};
  draft.batches = {{0,
                    false,
                    {10, 11, 12, 13},
                    {{"batch[0]", "float32", {4, 3}, {n, n + 1, n + 2, n + 3}},
                     {"batch[1]", "int64", {4}, {1, 2, 3, 4}}}}};
  if (is_first) draft[Kind::kInitial] = {{"a", n}, {"b", n + 1}};
  draft[Kind::kGenerators] = {{"torch", n}, {"random", 5}};
  draft[Kind::kLocalGradients] = {{"a", n + rank}, {"b", n}};
  draft[Kind::kGradients] = {{"a", n + 7}, {"b", n + 8}};
  draft[Kind::kParameters] = {{"a", n + 100}, {"b", n + 101}};
  draft[Kind::kBuffers] = {{"mean", n}};
  draft[Kind::kOptimizerState] = {{"a.momentum", n}};
  return draft;
}

void write(Draft draft, Writer& writer) {
  writer.set_facts(draft.facts);
  for (Batch& batch : draft.batches) writer.add_batch(std::move(batch));
  for (int i = 0; i < draft.evaluation_batches; ++i) writer.count_evaluation_batch();
  for (const auto& [kind, tensors] : draft.sections) {
    for (const auto& [name, value] : tensors) writer.add(kind, {&name, 1}, {&value, 1});
  }
  writer.finish_step(draft.optimizer, draft.full);
}

void record(const std::string& folder, const Plan& plan) {
  for (uint32_t rank = 0; rank < plan.ranks; ++rank) {
    Writer writer;
    writer.open(folder, {rank, plan.ranks});
    for (uint64_t number = plan.first; number < plan.end; ++number) {
      Draft draft = draft_of(number, rank, number == plan.first);
      plan.edit(draft);
      write(std::move(draft), writer);
    }
    if (plan.ending) writer.finish(*plan.ending);
  }
}

Report compare(const Plan& a, const Plan& b) {
  const test::TempDir root;
  record(root.path("a"), a);
  record(root.path("b"), b);
  return compare_runs(root.path("a"), root.path("b"));
}

Edit from(uint64_t step, Edit edit) {
  return [step, edit = std::move(edit)](Draft& draft) {
    if (draft.number >= step) edit(draft);
  };
}

// "step first tensor kind", and "!" if it is certain.
std::string summary(const Report& report) {
  if (report.identical) return "identical in " + std::to_string(report.equal_steps);
  std::string text;
  if (report.place) text += std::to_string(report.place->step) + " ";
  if (report.stage) text += std::string(stage_name(*report.stage)) + " " + report.tensor + " ";
  EXPECT_FALSE(report.cause.text.empty());
  EXPECT_FALSE(report.cause.fix.empty());
  return text + report.cause.kind + (report.cause.certain ? "!" : "");
}

std::string after(const Edit& edit) { return summary(compare({}, {from(3, edit)})); }

void change_gradient(Draft& draft) {
  ++draft[Kind::kLocalGradients]["a"];
  ++draft[Kind::kGradients]["a"];
}

void change_inputs(Draft& draft) {
  for (uint64_t& row : draft.rows(0)) row += 50;
}

void thin(Draft& draft) {
  if (draft.number % 4 == 0) return;
  draft.full = false;
  for (const Kind kind : {Kind::kGradients, Kind::kParameters}) draft[kind].erase("a");
  for (const Kind kind : {Kind::kLocalGradients, Kind::kBuffers, Kind::kOptimizerState})
    draft[kind].clear();
}

TEST(Compare, FactsAloneAreNoDifference) {
  const Report report = compare({}, {[](Draft& d) { d.facts["torch.threads"] = "2"; }});
  EXPECT_EQ(summary(report), "identical in 8");
  EXPECT_EQ(report.weights_sha256, "final");
  ASSERT_EQ(report.setup.size(), 1U);
  EXPECT_EQ(describe(report.setup[0]), "torch.threads is 1 in A and 2 in B");
}

TEST(Compare, TellsBatchesApart) {
  EXPECT_EQ(after([](Draft& d) { ++d.rows(0)[2]; }), "3 batch batch[0] sample!");
  EXPECT_EQ(after([](Draft& d) { d.rows(1) = {4, 4, 4, 1}; }), "3 batch batch[1] labels");
  EXPECT_EQ(after(change_inputs), "3 batch batch[0] generator");
  EXPECT_EQ(after([](Draft& d) { change_inputs(d), d.facts["loader0.num_workers"] = "2"; }),
            "3 batch batch[0] workers");
  EXPECT_EQ(after([](Draft& d) { change_inputs(d), d.rows(1)[0] = 9; }), "3 batch batch[0] data");
  EXPECT_EQ(after([](Draft& d) { change_inputs(d), d.batches[0].indices[0] = 9; }),
            "3 batch batch[0] order");
  EXPECT_EQ(after([](Draft& d) { d.batches[0].fields[0].dtype = "float16"; }),
            "3 batch batch[0] batch_form");
  EXPECT_EQ(after([](Draft& d) { d.batches[0].fields.pop_back(); }), "3 batch batch[1] batch_form");
  EXPECT_EQ(after([](Draft& d) {
              d.batches[0].indices.clear();
              for (const size_t field : {0, 1}) std::swap(d.rows(field)[0], d.rows(field)[1]);
            }),
            "3 batch batch[0] order");
}

TEST(Compare, WhatTheModelMayNotSeeCountsOnlyIfItMatters) {
  EXPECT_EQ(after([](Draft& d) { d.batches[0].indices[0] = 9; }), "identical in 8");
  const Edit path = [](Draft& d) { d.batches[0].fields.push_back({"batch[2]", "text", {1}, {1}}); };
  const Edit peek = [](Draft& d) { d.batches.push_back(d.batches[0]); };
  EXPECT_EQ(after(path), "identical in 8");
  EXPECT_EQ(after(peek), "identical in 8");
  EXPECT_EQ(after([&](Draft& d) { path(d), change_gradient(d); }), "3 batch batch[2] batch_form");
  EXPECT_EQ(after([&](Draft& d) { peek(d), change_gradient(d); }), "3 batch  batch_count");
}

TEST(Compare, BatchesFetchedInTheBackgroundKeepOnlyTheirOrder) {
  const auto in_bursts = [](uint64_t burst, uint64_t changed) {
    return Plan{[=](Draft& d) {
      d.batches.clear();
      for (uint64_t i = d.number; d.number % burst == 0 && i < d.number + burst; ++i) {
        d.batches.push_back(draft_of(i == changed ? 99 : i, 0, false).batches[0]);
        d.batches.back().background = true;
      }
    }};
  };
  EXPECT_EQ(summary(compare(in_bursts(1, 99), in_bursts(4, 99))), "identical in 8");
  EXPECT_EQ(summary(compare(in_bursts(1, 99), in_bursts(4, 6))), "6 batch batch[0] generator");
}

TEST(Compare, BlamesOnlyGeneratorsThatAreUsed) {
  EXPECT_EQ(after([](Draft& d) { ++d[Kind::kGenerators]["random"]; }), "3 rng random rng");
  const Edit unseeded = [](Draft& d) { d[Kind::kGenerators]["random"] = 6; };
  EXPECT_EQ(summary(compare({}, {unseeded})), "identical in 8");
  EXPECT_EQ(summary(compare({}, {[&](Draft& d) { unseeded(d), change_gradient(d); }})),
            "0 gradient a kernel");
  EXPECT_EQ(
      summary(compare({}, {[](Draft& d) { ++d[Kind::kGenerators]["torch"], change_gradient(d); }})),
      "0 rng torch rng");
}

TEST(Compare, TellsTheRestApart) {
  const auto at_start = [](const Edit& edit) { return summary(compare({}, {edit})); };
  EXPECT_EQ(at_start([](Draft& d) { d[Kind::kInitial]["b"] = 5, d[Kind::kInitial]["a"] = 0; }),
            "0 init b initial_weights");
  EXPECT_EQ(at_start([](Draft& d) { d[Kind::kInitial]["c"] = 5; }), "0 init c model!");
  EXPECT_EQ(after([](Draft& d) { d[Kind::kGradients].erase("a"); }), "3 gradient a model!");
  EXPECT_EQ(after([](Draft& d) { change_gradient(d), d.facts["torch.threads"] = "2"; }),
            "3 gradient a threads");
  EXPECT_EQ(after([](Draft& d) { change_gradient(d), d.facts["gpu.model"] = "H100"; }),
            "3 gradient a platform");
  EXPECT_EQ(after([](Draft& d) { change_gradient(d), d.facts["git.commit"] = "f"; }),
            "3 gradient a code");
  EXPECT_EQ(after([](Draft& d) { ++d[Kind::kParameters]["b"], d.facts["optimizer0.lr"] = "1"; }),
            "3 weights b settings!");
  EXPECT_EQ(after([](Draft& d) { ++d[Kind::kBuffers]["mean"]; }), "3 weights mean buffer");
  EXPECT_EQ(after([](Draft& d) { ++d[Kind::kOptimizerState]["a.momentum"]; }),
            "3 weights a.momentum kernel");
  EXPECT_EQ(summary(compare({}, {.ending = End{Ending::kExited, "other", ""}})),
            "7 weights  final_weights");
}

TEST(Compare, BlamesTheReductionOnlyIfEveryRankHadEqualGradients) {
  const Edit reduced = [](Draft& d) { ++d[Kind::kGradients]["b"]; };
  const Edit bucketed = [&](Draft& d) { reduced(d), d.facts["ddp.bucket_bytes"] = "9"; };
  const auto on = [](uint32_t ranks, const Edit& edit) {
    return compare({.ranks = ranks}, {.edit = from(3, edit), .ranks = ranks});
  };
  EXPECT_EQ(summary(on(3, bucketed)), "3 gradient b reduction");
  EXPECT_NE(on(3, bucketed).cause.text.find("buckets"), std::string::npos);
  EXPECT_EQ(on(2, bucketed).cause.text.find("buckets"), std::string::npos);
  const Edit hooked = [&](Draft& d) { bucketed(d), d.facts["ddp.hook"] = "fp16_compress_hook"; };
  EXPECT_NE(on(3, hooked).cause.text.find("fp16_compress_hook"), std::string::npos);
  EXPECT_EQ(summary(on(3, reduced)), "3 gradient b reduction");

  const Report kernel =
      on(3, [&](Draft& d) { bucketed(d), d[Kind::kLocalGradients]["a"] += d.rank / 2; });
  EXPECT_EQ(summary(kernel), "3 gradient a kernel");
  EXPECT_EQ(kernel.place->rank, 2U);
  const Report sample = on(3, [&](Draft& d) { bucketed(d), d.rows(0)[0] += d.rank % 2; });
  EXPECT_EQ(summary(sample), "3 batch batch[0] sample!");
  EXPECT_EQ(sample.place->rank, 1U);
  EXPECT_EQ(summary(on(3,
                       [&](Draft& d) {
                         bucketed(d);
                         if (d.rank == 1) d[Kind::kLocalGradients].clear();
                       })),
            "3 gradient b kernel");
}

TEST(Compare, IsCertainOnlyOfSettingsThatChangeTheUpdate) {
  const auto with = [](const char* key) {
    return [key](Draft& d) { ++d[Kind::kParameters]["b"], d.facts[key] = "1"; };
  };
  EXPECT_EQ(after(with("optimizer0.foreach")), "3 weights b settings");
  EXPECT_EQ(after(with("optimizer1.lr")), "3 weights b kernel");
  const Edit both = [&](Draft& d) { with("optimizer0.lr")(d), d.facts["optimizer0.fused"] = "1"; };
  EXPECT_NE(compare({}, {both}).cause.text.find("optimizer0.lr"), std::string::npos);
}

TEST(Compare, AlignsAResumedRunEitherWayRound) {
  EXPECT_EQ(summary(compare({}, {.first = 5})), "identical in 3");
  const Plan forgetful{.edit = [](Draft& d) { ++d[Kind::kOptimizerState]["a.momentum"]; },
                       .first = 5};
  const Report report = compare(forgetful, {});
  EXPECT_EQ(summary(report), "5 weights a.momentum optimizer_state");
  EXPECT_EQ(report.resumed_at, 5U);
  EXPECT_EQ(report.place->step_a, 0U);
  EXPECT_EQ(report.place->step_b, 5U);
  EXPECT_EQ(summary(compare({thin}, {.first = 3})), "identical in 5");
}

TEST(Compare, SaysWhenThinningHidesTheStep) {
  const Report report = compare({thin}, {from(2, change_gradient)});
  EXPECT_EQ(summary(report), "4 gradient a kernel");
  EXPECT_NE(report.notes.at(0).find("any step after 0"), std::string::npos);
}

TEST(Compare, NothingAndLessAreNeverIdentical) {
  EXPECT_EQ(summary(compare({.end = 0}, {.end = 0})), "no_steps!");
  EXPECT_EQ(summary(compare({}, {.end = 0})), "no_steps!");
  EXPECT_EQ(summary(compare({.end = 4}, {.first = 4})), "no_steps!");
  EXPECT_EQ(summary(compare({}, {.end = 5})), "5 length!");
  EXPECT_EQ(summary(compare({.end = 5, .ending = {}}, {})), "5 length!");
  EXPECT_EQ(summary(compare({}, {.end = 5, .ending = End{Ending::kStopped, "early", ""}})),
            "identical in 5");
  const Plan failed{.ending = End{Ending::kFailed, "", "no memory"}};
  EXPECT_EQ(summary(compare(failed, failed)), "incomplete!");
  EXPECT_EQ(summary(compare({.ranks = 2}, {.ranks = 3})), "ranks!");

  const test::TempDir root;
  EXPECT_EQ(summary(compare_runs(root.path(), root.path())), "no_steps!");
  EXPECT_THROW(compare_runs(root.path(), root.path("absent")), IoError);
  record(root.path(), {.ranks = 3});
  std::filesystem::remove(root.path("rank-1.ledger"));
  EXPECT_EQ(summary(compare_runs(root.path(), root.path())), "incomplete!");
  std::filesystem::rename(root.path("rank-2.ledger"), root.path("rank-1.ledger"));
  EXPECT_THROW(compare_runs(root.path(), root.path()), UsageError);
}

TEST(Compare, JoinsTheProcessesOfARestartedJob) {
  const test::TempDir root;
  record(root.path("whole"), {});
  for (const char* run : {"good", "bad"}) record(root.path(run), {.end = 5, .ending = {}});
  record(root.path("good"), {.first = 4});
  record(root.path("bad"), {.edit = from(6, change_gradient), .first = 4});
  EXPECT_EQ(summary(compare_runs(root.path("whole"), root.path("good"))), "identical in 8");
  EXPECT_EQ(summary(compare_runs(root.path("bad"), root.path("whole"))), "6 gradient a kernel");
}

TEST(Compare, HoldsEachOfSeveralTrainingsToItsEnd) {
  const test::TempDir root;
  record(root.path("a"), {.end = 5});
  record(root.path("shorter"), {.end = 3});
  record(root.path("other"), {.end = 5, .ending = End{Ending::kExited, "other", ""}});
  for (const char* run : {"a", "shorter", "other"})
    record(root.path(run), {.first = 20, .end = 22});
  EXPECT_EQ(summary(compare_runs(root.path("a"), root.path("a"))), "identical in 7");
  EXPECT_EQ(summary(compare_runs(root.path("a"), root.path("shorter"))), "3 length!");
  EXPECT_EQ(summary(compare_runs(root.path("a"), root.path("other"))), "4 weights  final_weights");
}

TEST(Compare, GivesTheWeightsHashOnlyIfEveryRanksWereCompared) {
  const test::TempDir root;
  record(root.path("a"), {.ranks = 2});
  record(root.path("b"), {.ranks = 2});
  const std::string cut = root.path("b/rank-1.ledger");
  std::filesystem::resize_file(cut, std::filesystem::file_size(cut) - 1);
  const Report report = compare_runs(root.path("a"), root.path("b"));
  EXPECT_EQ(summary(report), "identical in 8");
  EXPECT_EQ(report.weights_sha256, "");
}

TEST(Compare, FollowsARunThatIsBeingWritten) {
  const test::TempDir root;
  record(root.path("a"), {});
  Follower follower(root.path("a"), root.path("b"));
  EXPECT_EQ(follower.poll(), std::nullopt);
  Writer writer;
  writer.open(root.path("b"), {0, 1});
  for (uint64_t number = 0; number < 4; ++number) {
    EXPECT_EQ(follower.poll(), std::nullopt);
    EXPECT_EQ(follower.equal_steps(), number);
    Draft draft = draft_of(number, 0, number == 0);
    from(3, change_gradient)(draft);
    write(std::move(draft), writer);
  }
  EXPECT_EQ(follower.poll(), 3U);
}

TEST(Compare, ReportsHoldOnlyText) {
  const Report report = compare({}, {[](Draft& d) {
                                  d[Kind::kGradients]["\x1b[2J\xff"] = 1;
                                  d.facts["command"] = "\x1b[2J\xff\"";
                                }});
  for (const std::string& text : {to_text(report), to_json(report)}) {
    EXPECT_TRUE(is_utf8(text));
    EXPECT_EQ(text.find('\x1b'), std::string::npos);
    EXPECT_NE(text.find("x1b[2J"), std::string::npos);
  }
}

}  // namespace
}  // namespace stoker::ledger

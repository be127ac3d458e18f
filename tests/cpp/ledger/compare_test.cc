#include "stoker/ledger/compare.h"

#include <gmock/gmock.h>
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

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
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
  std::vector<std::pair<Phase, uint64_t>> draws{};  // of torch's generator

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
  Draft draft{number,
              rank,
              0,
              true,
              {{"torch.threads", "1"}, {"loader0.num_workers", "0"}, {"optimizer0.lr", "0.5"}},
              {},
              0,
              {}};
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
  const std::string generator = "torch";
  for (const auto& [phase, state] : draft.draws) writer.mark(phase, {&generator, 1}, {&state, 1});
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
  EXPECT_EQ(after([](Draft& d) { d[Kind::kGradients].erase("a"); }), "3 gradient a model");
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

// The kinds of the cause and of its alternatives.
std::string suspects(const Report& report) {
  std::string kinds = report.cause.kind;
  for (const Alternative& other : report.cause.alternatives) kinds += " " + other.kind;
  return kinds;
}

TEST(Compare, NeverVouchesForWeightsBetweenSteps) {
  const Report report = compare({}, {from(3, change_gradient)});
  EXPECT_EQ(suspects(report), "kernel between_steps code");
  EXPECT_THAT(report.cause.text, Not(HasSubstr("same weights")));
  EXPECT_EQ(suspects(compare({}, {change_gradient})), "kernel code");
}

TEST(Compare, BlamesNoSettingOfADeviceThatNoRunUses) {
  for (const char* key : {"switch.cudnn_benchmark", "env.CUBLAS_WORKSPACE_CONFIG",
                          "env.NVIDIA_TF32_OVERRIDE", "env.TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"}) {
    const auto on = [&](const Facts& device) {
      const Edit placed = [&](Draft& d) { d.facts.insert(device.begin(), device.end()); };
      return compare({placed},
                     {[&](Draft& d) { placed(d), change_gradient(d), d.facts[key] = "1"; }});
    };
    EXPECT_EQ(suspects(on({})), "kernel code");
    EXPECT_THAT(to_json(on({})), ContainsRegex("can_explain\": ?false"));
    EXPECT_EQ(suspects(on({{"gpu.model", "mps"}})), "kernel code");
    EXPECT_EQ(suspects(on({{"gpu.model", "H100"}})), "platform kernel code");
  }
}

TEST(Compare, GivesTheNextSuspectsAndTheWayToProof) {
  const auto with = [](const char* key, const Edit& edit) {
    return compare({}, {[&](Draft& d) { edit(d), d.facts[key] = "2"; }});
  };
  const Edit change_weight = [](Draft& d) { ++d[Kind::kParameters]["b"]; };
  const Report workers = with("loader0.num_workers", change_inputs);
  EXPECT_EQ(suspects(workers), "workers generator data");
  EXPECT_THAT(to_text(workers), testing::AllOf(HasSubstr("Or: "), HasSubstr("`stoker repro")));
  EXPECT_EQ(suspects(with("torch.threads", change_gradient)), "threads kernel code");
  EXPECT_EQ(suspects(with("optimizer0.foreach", change_weight)),
            "settings kernel between_steps code");
  const Report proven = with("optimizer0.lr", change_weight);
  EXPECT_EQ(suspects(proven), "settings");
  EXPECT_THAT(to_text(proven), Not(HasSubstr("stoker repro")));
  EXPECT_THAT(to_text(with("library.cv2", change_gradient)), Not(HasSubstr("no effect")));
}

TEST(Compare, BlamesTheLoadersPositionForAResumeWithinAnEpoch) {
  const Plan resumed{.edit =
                         [](Draft& d) {
                           change_inputs(d), ++d.batches[0].indices[0],
                               ++d[Kind::kGenerators]["torch"];
                         },
                     .first = 5};
  EXPECT_EQ(suspects(compare({}, resumed)), "order rng");
  EXPECT_EQ(suspects(compare(resumed, {})), "order rng");
  const Edit shuffles = [](Draft& d) { d.draws.emplace_back(Phase::kLoading, d.number); };
  EXPECT_EQ(suspects(compare({shuffles}, resumed)), "rng order");
}

TEST(Compare, SaysWhenRunsThatPartEndWithEqualWeights) {
  const Edit draws = from(3, [](Draft& d) { ++d[Kind::kGenerators]["random"]; });
  EXPECT_THAT(to_text(compare({}, {draws})), HasSubstr("end with equal trained weights"));
  for (const std::optional<End>& end : std::vector<std::optional<End>>{
           {}, End{Ending::kExited, "other", ""}, End{Ending::kStopped, "final", ""}}) {
    EXPECT_FALSE(compare({}, {.edit = draws, .ending = end}).final_weights_equal);
  }
  const test::TempDir root;
  record(root.path("a"), {.ranks = 2});
  record(root.path("b"), {.edit = draws, .ranks = 2});
  EXPECT_TRUE(compare_runs(root.path("a"), root.path("b")).final_weights_equal);
  const std::string cut = root.path("b/rank-1.ledger");
  std::filesystem::resize_file(cut, std::filesystem::file_size(cut) + 1);
  EXPECT_FALSE(compare_runs(root.path("a"), root.path("b")).final_weights_equal);
  std::filesystem::remove(cut);
  EXPECT_FALSE(compare_runs(root.path("a"), root.path("b")).final_weights_equal);
}

TEST(Compare, GivesTheReasonWhyRecordingStopped) {
  for (const uint64_t steps : {0, 5}) {
    const Plan failed{.end = steps, .ending = End{Ending::kFailed, "", "ENOMEM"}};
    const std::string text = to_text(compare({}, failed));
    EXPECT_THAT(text, testing::StartsWith("The runs could not be compared."));
    EXPECT_THAT(text, HasSubstr("ENOMEM"));
    const Plan limited{.end = 5, .ending = End{Ending::kStopped, "early", ""}};
    EXPECT_EQ(summary(compare(failed, limited)), steps == 5 ? "identical in 5" : "incomplete!");
  }
}

TEST(Compare, BlamesEveryForTheFinalWeightsOnlyIfItThinnedTheLastStep) {
  const End other{Ending::kExited, "other", ""};
  EXPECT_THAT(to_text(compare({}, {.ending = other})), Not(HasSubstr("--every")));
  const Edit thin = from(7, [](Draft& d) { d.full = false; });
  EXPECT_THAT(compare({thin}, {.edit = thin, .ending = other}).cause.fix,
              HasSubstr("without --every"));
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
  EXPECT_EQ(after(with("optimizer0.momentum")), "3 weights b settings");
  EXPECT_EQ(after([](Draft& d) { ++d[Kind::kParameters]["b"], d.facts["optimizer0.lr"] = "0.50"; }),
            "3 weights b kernel");
  EXPECT_EQ(after(with("optimizer1.lr")), "3 weights b kernel");
  const Edit both = [&](Draft& d) { with("optimizer0.lr")(d), d.facts["optimizer0.fused"] = "1"; };
  EXPECT_NE(compare({}, {both}).cause.text.find("optimizer0.lr"), std::string::npos);
}

TEST(Compare, IsCertainOfABatchSizeOnlyIfTheBatchesBearItOut) {
  const auto with = [](const char* size, size_t rows) {
    return Plan{[=](Draft& d) {
      d.facts["loader0.batch_size"] = size;
      d.batches[0].indices.resize(rows);
      for (Field& field : d.batches[0].fields) field.rows.resize(field.shape[0] = rows);
      if (std::string_view(size) == "None") change_inputs(d);
    }};
  };
  EXPECT_EQ(summary(compare(with("4", 4), with("2", 2))), "0 batch batch[0] batch_form!");
  EXPECT_EQ(summary(compare(with("4", 4), with("None", 2))), "0 batch batch[0] batch_form");
  EXPECT_EQ(summary(compare(with("4", 4), with("None", 4))), "0 batch batch[0] generator");
}

TEST(Compare, ComparesWhatNoOptimizerTrains) {
  const auto with = [](
                        Kind kind, uint64_t first, const Edit& also = [](Draft&) {}) {
    return Plan{[=](Draft& d) {
      d[kind]["Average.a"] = d.number >= first ? 1 : 0;
      if (d.number >= first) also(d);
    }};
  };
  for (const Kind kind : {Kind::kUntrained, Kind::kUntrainedBuffers, Kind::kParameters}) {
    EXPECT_EQ(summary(compare(with(kind, 9), with(kind, 3))), "3 weights Average.a untrained");
  }
  EXPECT_EQ(summary(compare(with(Kind::kUntrained, 9), with(Kind::kUntrained, 0, change_gradient))),
            "0 weights Average.a untrained");
  EXPECT_EQ(summary(compare({}, with(Kind::kUntrained, 3))), "identical in 8");

  const auto ending = [](ModuleHashes hashes) {
    return Plan{.ending = End{Ending::kExited, "final", "", std::move(hashes)}};
  };
  EXPECT_EQ(summary(compare(ending({{"Average", "1"}}), ending({{"Average", "2"}}))),
            "7 weights Average untrained");
  const Report report = compare(ending({{"Both", "1"}, {"Lone", "1"}, {"Unread", ""}}),
                                ending({{"Both", "1"}, {"Unread", "1"}}));
  EXPECT_EQ(report.untrained_sha256, (ModuleHashes{{"Both", "1"}}));
  EXPECT_THAT(
      report.not_compared,
      testing::ElementsAre(HasSubstr("Lone, which only A"), HasSubstr("Unread, which could"),
                           HasSubstr("no parameter, buffer or optimizer")));
}

TEST(Compare, TellsWhereTheExtraDrawsWereMade) {
  // Each phase in the list draws one number, from step 3 on.
  const auto drawing = [](const std::vector<Phase>& phases) {
    return Plan{from(3, [=](Draft& d) {
      uint64_t& state = d[Kind::kGenerators]["torch"];
      for (const Phase phase : phases) d.draws.emplace_back(phase, ++state);
    })};
  };
  const auto where = [&](const std::vector<Phase>& a, const std::vector<Phase>& b) {
    const ExtraDraws draws = compare(drawing(a), drawing(b)).cause.draws.value();
    return std::string(phase_name(draws.phase)) + " " + draws.run + std::to_string(draws.step);
  };
  using enum Phase;
  EXPECT_EQ(where({kForward}, {kForward, kBackward}), "backward B3");
  EXPECT_EQ(where({kForward, kBackward, kForward, kBackward}, {kForward, kForward}), "backward A3");
  EXPECT_EQ(where({kLoading, kForward}, {kEvaluation, kLoading, kForward}), "evaluation B3");
  EXPECT_EQ(where({kLoop, kForward}, {kForward}), "loop A3");
  EXPECT_FALSE(compare(drawing({kStart, kForward}), drawing({kForward})).cause.draws);
}

TEST(Compare, NeverAdvisesTheSeedingThatTheRunsHad) {
  const Edit seeded = [](Draft& d) {
    d.facts.insert({{"env.STOKER_SEED", "0"}, {"env.CUBLAS_WORKSPACE_CONFIG", ":16:8"}});
    d.facts["torch.threads"] = "2";
  };
  const std::vector<Edit> faults = {
      [](Draft& d) { d[Kind::kInitial]["a"] = 77; },
      [](Draft& d) { ++d[Kind::kGenerators]["torch"], change_gradient(d); },
      [](Draft& d) { change_inputs(d), d.batches[0].indices[0] = 9; },
      [](Draft& d) { change_inputs(d), d.rows(1)[0] = 9; }, change_gradient};
  for (const Edit& fault : faults) {
    const Report report = compare({seeded}, {[&](Draft& d) { seeded(d), fault(d); }});
    EXPECT_FALSE(report.identical);
    EXPECT_THAT(report.cause.fix, Not(HasSubstr("--deterministic")));
    EXPECT_THAT(report.cause.fix, Not(HasSubstr("stoker.deterministic")));
  }
}

// The drafts' batch of four rows as the global one, whose last slices are padded.
Plan on_ranks(uint32_t ranks, const Edit& edit = [](Draft&) {}) {
  const Edit sliced = [=](Draft& d) {
    edit(d);
    d.facts.emplace(kMicroBatchFact, "1");
    d[Kind::kGenerators]["torch"] += ranks * d.number;
    Batch& batch = d.batches[0];
    const uint32_t rows = (4 + ranks - 1) / ranks;
    const auto slice = [&](auto& values) {
      values.resize(size_t{rows} * ranks, 99);
      values.erase(values.begin(), values.begin() + ptrdiff_t{rows} * d.rank);
      values.resize(rows);
    };
    slice(batch.indices);
    for (Field& field : batch.fields) slice(field.rows), field.shape[0] = rows;
    batch.own_rows = std::min(rows, 4 - std::min(4U, rows * d.rank));
  };
  return {.edit = sliced, .ranks = ranks};
}

TEST(Compare, JoinsTheRanksOfRunsWithMicroBatches) {
  const Report report = compare(on_ranks(3), on_ranks(1));
  EXPECT_EQ(summary(report), "identical in 8");
  EXPECT_EQ(report.not_compared.size(), 1U);
  EXPECT_THAT(to_text(report), HasSubstr("with 3 ranks in A and 1 in B"));
  EXPECT_EQ(summary(compare(on_ranks(3), {})), "ranks!");

  const auto after_edit = [](const Edit& edit) {
    return compare(on_ranks(4), on_ranks(3, from(3, edit)));
  };
  const Report sample = after_edit([](Draft& d) { ++d.rows(0)[2]; });
  EXPECT_THAT(sample.not_compared.at(0), HasSubstr("batches"));
  EXPECT_EQ(after_edit([](Draft& d) { ++d.rows(0)[2], change_gradient(d); }).tensor, "batch[0]");
  const Report apart = after_edit([](Draft& d) { d[Kind::kBuffers]["mean"] += d.rank; });
  EXPECT_THAT(apart.not_compared.at(0), HasSubstr("mean on rank 1"));
  const Report sharded = after_edit([](Draft& d) {
    if (d.rank != 2) d[Kind::kOptimizerState].clear();
  });
  EXPECT_EQ(summary(sharded), "identical in 8");
}

TEST(Compare, SaysWhyBatchesWereNotJoined) {
  const auto with_torchs_loader = [](uint32_t ranks) {
    return Plan{.edit =
                    [=](Draft& d) {
                      d.facts.emplace(kMicroBatchFact, "1");
                      d[Kind::kGradients]["a"] += ranks;
                    },
                .ranks = ranks};
  };
  const Cause cause = compare(with_torchs_loader(1), with_torchs_loader(2)).cause;
  EXPECT_THAT(cause.text, HasSubstr("only the global batches of stoker.DataLoader"));
  EXPECT_THAT(cause.text, Not(HasSubstr("from a DataLoader")));
  EXPECT_THAT(cause.fix, HasSubstr("distributed=True"));
}

TEST(Compare, FollowsAndJoinsARestartOnFewerRanks) {
  const test::TempDir root;
  record(root.path("a"), on_ranks(1));
  Plan killed = on_ranks(4);
  killed.end = 5;
  killed.ending.reset();
  record(root.path("b"), killed);
  Follower follower(root.path("a"), root.path("b"));
  EXPECT_EQ(follower.poll(), std::nullopt);
  EXPECT_EQ(follower.equal_steps(), 5U);
  Plan resumed = on_ranks(2);
  resumed.first = 4;
  record(root.path("b"), resumed);
  const Report report = compare_runs(root.path("a"), root.path("b"));
  EXPECT_EQ(summary(report), "identical in 8");
  EXPECT_EQ(report.weights_sha256, "final");
  std::filesystem::remove(root.path("b/rank-3.ledger"));
  EXPECT_EQ(summary(compare_runs(root.path("a"), root.path("b"))), "incomplete!");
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

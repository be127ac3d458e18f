#include "stoker/ddp/micro_plan.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"

namespace stoker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// As the loader divides a global batch of that many rows.
std::vector<RankRows> slices(uint64_t rows, uint64_t ranks) {
  std::vector<RankRows> parts;
  const uint64_t each = divide_up(rows, ranks);
  parts.reserve(ranks);
  for (uint64_t rank = 0; rank < ranks; ++rank) {
    parts.push_back({std::min((rank + 1) * each, rows) - std::min(rank * each, rows), false});
  }
  return parts;
}

// The global rows that a rank has after the move.
std::vector<uint64_t> rows_at(const MicroPlan& plan, const std::vector<RankRows>& parts,
                              size_t to) {
  std::vector<uint64_t> rows;
  uint64_t start = 0;
  for (size_t from = 0; from < parts.size(); start += parts[from++].rows) {
    const Interval sent = plan.rows_sent_by(from)[to];
    for (uint64_t row = sent.begin; row < sent.end; ++row) rows.push_back(start + row);
  }
  return rows;
}

struct Course {
  std::string sum;  // such as "((0-1+2-3)+4-4)"
  std::vector<std::pair<uint64_t, double>> keys_and_weights;
  size_t deepest = 0;  // the most partial sums that a rank held
};

// Carries out the plan on names in place of gradients.
Course follow(uint64_t rows, uint64_t ranks, uint64_t size, bool joins = false) {
  const std::vector<RankRows> parts = slices(rows, ranks);
  const MicroPlan plan(parts, size, joins);
  Course course;
  std::vector<std::vector<std::string>> stacks(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    const std::vector<uint64_t> own = rows_at(plan, parts, rank);
    std::vector<std::string>& stack = stacks[rank];
    for (const MicroBatch& one : plan.micro_batches(rank, Key(1))) {
      std::string sum = fmt::format("{}-{}", own.at(one.rows.begin), own.at(one.rows.end - 1));
      course.keys_and_weights.emplace_back(one.key.bits(), one.weight);
      course.deepest = std::max(course.deepest, stack.size() + 1);
      for (size_t left = one.additions; left > 0; --left, stack.pop_back()) {
        sum = fmt::format("({}+{})", stack.back(), sum);
      }
      stack.push_back(sum);
    }
    EXPECT_EQ(stack.size(), plan.sum_counts()[rank]);
  }
  std::vector<std::string> sums;
  for (size_t round = 0; round < course.deepest; ++round) {
    for (const std::vector<std::string>& stack : stacks) {
      if (round < stack.size()) sums.push_back(stack[round]);
    }
  }
  for (const std::vector<MicroPlan::Addition>& level : plan.levels()) {
    std::set<size_t> touched;
    for (const auto& [target, other] : level) {
      EXPECT_TRUE(touched.insert(target).second && touched.insert(other).second);
      sums.at(target) = fmt::format("({}+{})", sums[target], sums.at(other));
    }
  }
  course.sum = sums.front();
  return course;
}

TEST(MicroPlan, AddsInPairs) {
  EXPECT_EQ(follow(13, 1, 2).sum, "(((0-1+2-3)+(4-5+6-7))+((8-9+10-11)+12-12))");
  EXPECT_EQ(follow(13, 1, 2, true).sum, "(((0-1+2-3)+(4-5+6-7))+(8-9+10-12))");
  EXPECT_EQ(follow(1, 1, 2, true).sum, "0-0");
  EXPECT_EQ(follow(2, 1, 1, true).sum, "(0-0+1-1)");
}

TEST(MicroPlan, IsTheSameOnAnyRanks) {
  for (uint64_t rows = 1; rows <= 100; ++rows) {
    const bool joins = rows % 2 == 0;
    const Course alone = follow(rows, 1, 3, joins);
    double weight = 0;
    for (const auto& entry : alone.keys_and_weights) weight += entry.second;
    ASSERT_DOUBLE_EQ(weight, MicroPlan(slices(rows, 1), 3, joins).total_weight());
    for (const uint64_t ranks : {2, 3, 4, 5, 6, 7, 12, 40}) {
      const Course shared = follow(rows, ranks, 3, joins);
      ASSERT_EQ(shared.sum, alone.sum) << rows << " on " << ranks;
      ASSERT_EQ(shared.keys_and_weights, alone.keys_and_weights);
    }
  }
}

TEST(MicroPlan, HoldsAndSendsFewSums) {
  for (const uint64_t ranks : {1, 2, 3, 6, 8}) {
    for (uint64_t each = 1; each <= 64; ++each) {
      const MicroPlan plan(slices(each * ranks, ranks), 1, false);
      ASSERT_FALSE(plan.moves_rows());
      const auto bits = static_cast<size_t>(std::bit_width(each));
      ASSERT_LE(follow(each * ranks, ranks, 1).deepest, 2 * bits);
      const size_t most = std::ranges::max(plan.sum_counts());
      const uint64_t odd = each >> std::countr_zero(each);
      ASSERT_LE(most, odd == 1 ? 1U : odd == 3 ? 2U : 2 * bits);
    }
  }
}

TEST(MicroPlan, GivesAnIdleRankThatMustRunAMicroBatchOfNoWeight) {
  const std::vector<RankRows> parts = {{2, true}, {2, false}, {1, true}};
  const MicroPlan plan(parts, 8, false);
  EXPECT_TRUE(plan.moves_rows());
  EXPECT_TRUE(plan.micro_batches(1, Key(1)).empty());
  EXPECT_EQ(plan.micro_batches(2, Key(1)).at(0).weight, 0);
  EXPECT_EQ(rows_at(plan, parts, 2), rows_at(plan, parts, 0));
  EXPECT_EQ(plan.sum_counts(), (std::vector<size_t>{1, 0, 0}));
}

TEST(MicroPlan, RefusesWithTheNumbersThatWouldDo) {
  check_micro_batch_size(32, 3, 16);
  EXPECT_THAT([] { check_micro_batch_size(24, 4, 16); },
              ThrowsMessage<UsageError>(HasSubstr("divides 6: 1, 2, 3 or 6")));
  EXPECT_THAT([] { check_micro_batch_size(9, 2, 4); },
              ThrowsMessage<UsageError>(HasSubstr("can be 1, 3 or 9")));
  EXPECT_THROW(check_micro_batch_size(9, 2, 0), UsageError);
  EXPECT_THROW(MicroPlan(slices(4, 2), 0, false), UsageError);
  EXPECT_THROW(MicroPlan({}, 1, false), UsageError);
}

}  // namespace
}  // namespace stoker

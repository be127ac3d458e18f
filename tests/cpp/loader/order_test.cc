// Everything that decides which samples come next: permutation, seed, schedule and position.
#include "stoker/loader/order/order.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <set>

#include "stoker/base/error.h"
#include "stoker/loader/order/position.h"
#include "stoker/loader/order/state.h"

namespace stoker {

void PrintTo(const Cursor& cursor, std::ostream* out) {
  *out << "epoch " << cursor.epoch << " at " << cursor.offset;
}

namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

using Indices = std::vector<uint64_t>;

bool is_bijection(uint64_t size) {
  const Permutation permutation(size, Key(size));
  std::vector<uint8_t> seen(size);
  for (uint64_t position = 0; position < size; ++position) {
    const uint64_t index = permutation(position);
    if (index >= size || seen[index]++ != 0) return false;
  }
  return true;
}

Indices first_of(const EpochOrder& order, uint64_t count) {
  Indices indices;
  for (uint64_t position = 0; position < count; ++position) {
    indices.push_back(order.index_at(position));
  }
  return indices;
}

// For outcomes that should be equally likely. The bound is six standard deviations.
void expect_uniform(const std::map<Indices, int>& counts, size_t outcomes, int trials) {
  ASSERT_EQ(counts.size(), outcomes);
  const double expected = trials / static_cast<double>(outcomes);
  double chi_square = 0;
  for (const auto& [outcome, count] : counts)
    chi_square += std::pow(count - expected, 2) / expected;
  const auto freedom = static_cast<double>(outcomes - 1);
  EXPECT_LT(chi_square, freedom + 6 * std::sqrt(2 * freedom));
}

TEST(Permutation, IsABijectionAtEverySmallSize) {
  for (uint64_t size = 1; size <= 3000; ++size) ASSERT_TRUE(is_bijection(size)) << size;
}

TEST(Permutation, IsABijectionAroundPowersOfTwo) {
  for (int bits = 12; bits <= 19; ++bits) {
    const uint64_t power = uint64_t{1} << bits;
    for (const uint64_t size : {power - 1, power, power + 1})
      ASSERT_TRUE(is_bijection(size)) << size;
  }
}

TEST(Permutation, SpreadsOverHugeSizes) {
  for (const uint64_t size : {(uint64_t{1} << 32) + 1, uint64_t{1} << 63, ~uint64_t{0}}) {
    const Permutation permutation(size, Key(1));
    std::set<uint64_t> indices;
    for (uint64_t back = 1; back <= 1000; ++back) indices.insert(permutation(size - back));
    EXPECT_EQ(indices.size(), 1000U);
    EXPECT_LT(*indices.begin(), size / 50);
    EXPECT_GT(*indices.rbegin(), size - size / 50);
    EXPECT_LT(*indices.rbegin(), size);
  }
}

TEST(EpochOrder, MakesAllOrdersOfTinySetsEquallyLikely) {
  constexpr int kSeeds = 12000;
  size_t orders = 1;
  for (uint64_t size = 2; size <= 5; ++size) {
    orders *= size;
    std::map<Indices, int> counts;
    for (uint64_t seed = 0; seed < kSeeds; ++seed) {
      ++counts[first_of(EpochOrder(size, true, {seed}, 0), size)];
    }
    expect_uniform(counts, orders, kSeeds);
  }
}

TEST(EpochOrder, LeavesNeighboursUnrelated) {
  constexpr int kEpochs = 60000;
  for (const uint64_t size : {256, 300}) {
    std::map<Indices, int> gaps;
    for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
      const EpochOrder order(size, true, {}, epoch);
      ++gaps[{(order.index_at(1) + size - order.index_at(0)) % size}];
    }
    expect_uniform(gaps, size - 1, kEpochs);
  }
}

TEST(EpochOrder, DiffersForEachSeedStreamAndEpoch) {
  std::set<Indices> orders;
  std::set<uint64_t> keys;
  for (uint64_t i = 0; i < 27; ++i) {
    const EpochOrder order(1000, true, {i % 3, i / 3 % 3}, i / 9);
    orders.insert(first_of(order, 8));
    for (uint64_t position = 0; position < 3; ++position)
      keys.insert(order.key_at(position).bits());
  }
  EXPECT_EQ(orders.size(), 27U);
  EXPECT_EQ(keys.size(), 81U);
}

TEST(EpochOrder, NeverChanges) {
  const EpochOrder order(1281167, true, {42, 1}, 3);
  EXPECT_THAT(first_of(order, 4), ElementsAre(195320, 498823, 946261, 528013));
  EXPECT_EQ(order.key_at(5).bits(), 7404150677854174483U);
  EXPECT_THAT(first_of(EpochOrder(7, true, {}, 0), 7), ElementsAre(6, 4, 3, 0, 1, 2, 5));
}

TEST(Seed, MayTakeItsOrderFromAnotherKey) {
  const EpochOrder plain(1000, true, {42, 1}, 3);
  const EpochOrder mixed(1000, true, {7, 0, Seed{42, 1}.key()}, 3);
  EXPECT_EQ(first_of(mixed, 9), first_of(plain, 9));
  EXPECT_EQ(mixed.sampler_key(), plain.sampler_key());
  EXPECT_EQ(mixed.key_at(5), EpochOrder(1000, true, {7, 0}, 3).key_at(5));
}

TEST(Seed, CountsEpochsFromItsFirst) {
  const EpochOrder later(1000, true, {42, 1, std::nullopt, 5}, 8);
  const EpochOrder plain(1000, true, {42, 1}, 3);
  EXPECT_EQ(first_of(later, 9), first_of(plain, 9));
  EXPECT_EQ(later.key_at(5), plain.key_at(5));
}

TEST(Seed, ReadsAnyInteger) {
  EXPECT_EQ(parse_seed(""), std::nullopt);
  EXPECT_EQ(parse_seed("-1"), ~uint64_t{0});
  EXPECT_EQ(parse_seed("18446744073709551621"), 5U);
  EXPECT_THAT([&] { parse_seed("4.2"); },
              ThrowsMessage<UsageError>(HasSubstr("STOKER_SEED is \"4.2\"")));
}

std::vector<BatchRequest> requests(uint64_t size, const ScheduleOptions& options, uint64_t offset) {
  const Schedule schedule(size, options);
  const EpochOrder order(size, options.shuffle, {7}, 0);
  std::vector<BatchRequest> result;
  for (; schedule.batches_from(offset) > 0; offset = schedule.batch_end(offset)) {
    result.push_back(schedule.request(order, offset));
  }
  return result;
}

TEST(Schedule, CutsEveryEpochIntoTheSameGlobalBatches) {
  for (uint64_t size = 0; size <= 40; ++size) {
    const EpochOrder order(size, true, {7}, 0);
    for (int world = 1; world <= 4; ++world) {
      for (const uint64_t offset : {uint64_t{0}, size / 3}) {
        std::vector<std::vector<BatchRequest>> ranks(world);
        for (int rank = 0; rank < world; ++rank) {
          ranks[rank] = requests(size, {12 / world, true, false, Shard{rank, world}}, offset);
          ASSERT_EQ(ranks[rank].size(), divide_up(size - offset, 12));
        }
        uint64_t position = offset;
        for (size_t step = 0; step < ranks[0].size(); ++step) {
          for (const auto& rank : ranks) {
            const BatchRequest& batch = rank[step];
            ASSERT_EQ(batch.size(), ranks[0][step].size());
            for (size_t row = 0; row < batch.size(); ++row, ++position) {
              ASSERT_EQ(batch.indices[row], order.index_at(position % size));
              ASSERT_EQ(batch.keys[row], order.key_at(position));
              ASSERT_EQ(batch.valid[row], position < size);
            }
          }
        }
        ASSERT_EQ(position, offset + round_up(size - offset, world));
      }
    }
  }
}

TEST(Schedule, DropsTheLastGlobalBatchWhole) {
  const ScheduleOptions options{2, false, true, Shard{1, 2}};
  const std::vector<BatchRequest> batches = requests(11, options, 0);
  ASSERT_EQ(batches.size(), 2U);
  EXPECT_THAT(batches[1].indices, ElementsAre(6, 7));
  EXPECT_EQ(Schedule(11, options).batch_end(4), 11U);
  EXPECT_TRUE(requests(3, options, 0).empty());
}

TEST(Schedule, RefusesImpossibleOptions) {
  EXPECT_THROW(Schedule(5, {.batch_size = 0}), UsageError);
  EXPECT_THROW(Schedule(5, {.shard = Shard{2, 2}}), UsageError);
  EXPECT_THROW(Schedule(5, {.shard = Shard{-1, 2}}), UsageError);
}

// Ten samples in global batches of four, with and without sharding.
class PositionTest : public testing::Test {
 protected:
  static Cursor peek(Position& position, const Schedule& schedule) {
    const Position::Ticket ticket = position.begin(schedule);
    position.advance(ticket, schedule.batch_end(ticket.start.offset));
    return ticket.start;
  }

  static Cursor run(Position& position, const Schedule& schedule) {
    const Position::Ticket ticket = position.begin(schedule);
    position.advance(ticket, schedule.size());
    position.end(ticket);
    return ticket.start;
  }

  const Schedule whole{10, {.batch_size = 4}};
  const Schedule sharded{10, {.batch_size = 2, .shard = Shard{0, 2}}};
};

TEST_F(PositionTest, StaysInAnEpochUntilItsEndIsReported) {
  for (const Schedule& schedule : {whole, sharded}) {
    Position position;
    const Position::Ticket ticket = position.begin(schedule);
    position.advance(ticket, 10);
    position.complete(ticket);
    EXPECT_EQ(position.current(), (Cursor{0, 10}));
    Position copy(position.memory());
    EXPECT_EQ(run(copy, schedule), (Cursor{1, 0}));
    position.end(ticket);
    EXPECT_EQ(position.current(), (Cursor{1, 0}));
    EXPECT_EQ(run(position, schedule), (Cursor{1, 0}));
  }
}

TEST_F(PositionTest, CountsAnAbandonedPassUnlessSharded) {
  Position position;
  EXPECT_EQ(peek(position, whole), (Cursor{0, 0}));
  EXPECT_EQ(position.current(), (Cursor{0, 4}));
  EXPECT_EQ(peek(position, sharded), (Cursor{1, 0}));
  EXPECT_EQ(position.current(), (Cursor{1, 4}));
  EXPECT_EQ(run(position, sharded), (Cursor{1, 0}));
}

TEST_F(PositionTest, ReportsTwoAbandonedShardedPassesInARow) {
  Position position;
  for (int round = 0; round < 3; ++round) {
    EXPECT_FALSE(position.begin(sharded).repeats);
    EXPECT_FALSE(position.begin(sharded).repeats);
    const Position::Ticket third = position.begin(sharded);
    EXPECT_TRUE(third.repeats);
    round == 0 ? position.complete(third) : position.set_epoch(5);
  }
  for (int pass = 0; pass < 4; ++pass) EXPECT_FALSE(position.begin(whole).repeats);
}

TEST_F(PositionTest, ResumesOnce) {
  for (const Schedule& schedule : {whole, sharded}) {
    Position position;
    position.restore({3, 4});
    EXPECT_EQ(position.current(), (Cursor{3, 4}));
    position.set_epoch(0);
    position.set_epoch(3);
    EXPECT_EQ(run(position, schedule), (Cursor{3, 4}));
    EXPECT_EQ(run(position, schedule), (Cursor{4, 0}));
    position.set_epoch(3);
    EXPECT_EQ(run(position, schedule), (Cursor{3, 0}));

    position.restore({3, 4});
    position.set_epoch(7);
    EXPECT_EQ(peek(position, schedule), (Cursor{7, 0}));
    position.set_epoch(3);
    EXPECT_EQ(run(position, schedule), (Cursor{3, 0}));
  }
}

TEST_F(PositionTest, KeepsARestoredOffsetThroughAShardedPeek) {
  Position position;
  position.restore({3, 4});
  EXPECT_EQ(peek(position, sharded), (Cursor{3, 4}));
  EXPECT_EQ(peek(position, sharded), (Cursor{3, 4}));
  position.set_epoch(3);
  EXPECT_EQ(run(position, sharded), (Cursor{3, 4}));
}

TEST_F(PositionTest, GoesOnFromAnEpochsEndUnlessThatEpochIsChosen) {
  for (const Schedule& schedule : {whole, sharded}) {
    Position position;
    position.restore({3, 10});
    EXPECT_EQ(run(position, schedule), (Cursor{4, 0}));
    position.restore({3, 10});
    position.set_epoch(3);
    EXPECT_EQ(run(position, schedule), (Cursor{3, 10}));
    EXPECT_EQ(run(position, schedule), (Cursor{4, 0}));
  }
  Position position;
  position.restore({3, 8});
  EXPECT_EQ(run(position, Schedule(10, {.batch_size = 4, .drop_last = true})), (Cursor{4, 0}));
}

TEST_F(PositionTest, FollowsAPassThatAPeekInterrupted) {
  Position position;
  const Position::Ticket training = position.begin(sharded);
  EXPECT_EQ(peek(position, sharded), (Cursor{0, 0}));
  position.advance(training, 8);
  EXPECT_EQ(position.current(), (Cursor{0, 8}));
  position.end(training);
  EXPECT_EQ(run(position, sharded), (Cursor{1, 0}));
}

TEST_F(PositionTest, LetsNoOlderPassUndoTheUsersChoice) {
  for (const Schedule& schedule : {whole, sharded}) {
    Position position;
    position.set_epoch(5);
    const Position::Ticket old = position.begin(schedule);
    position.set_epoch(1);
    position.end(old);
    EXPECT_EQ(position.current(), (Cursor{1, 0}));

    const Position::Ticket older_than_state = position.begin(schedule);
    position.restore({0, 4});
    position.advance(older_than_state, 10);
    position.end(older_than_state);
    EXPECT_EQ(position.current(), (Cursor{0, 4}));
    EXPECT_EQ(run(position, schedule), (Cursor{0, 4}));
  }
}

TEST(LoaderState, NamesWhatKeepsItFromResuming) {
  const LoaderState own{{1}, {}, true, 10, 77};
  const auto refused_for = [&](const LoaderState& saved, const char* cause) {
    EXPECT_THAT([&] { check_resumable(saved, own); }, ThrowsMessage<UsageError>(HasSubstr(cause)));
  };
  EXPECT_NO_THROW(check_resumable({{2, 3}, {4, 10}, true, 10, 77}, own));
  refused_for({{}, {}, true, 11, 77}, "had 11 samples");
  refused_for({{}, {}, true, 10, 78}, "another dataset");
  refused_for({{}, {}, false, 10, 77}, "shuffle=False");
  refused_for({{}, {0, 11}, true, 10, 77}, "damaged");
}

}  // namespace
}  // namespace stoker

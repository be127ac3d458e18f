#include "stoker/ddp/micro_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"
#include "stoker/text/humanize.h"

namespace stoker {
namespace {

// Keeps the keys of micro-batches apart from those that a loader derives from its batch's key.
constexpr uint64_t kMicroBatchBranch = 0x6d6963726f;

// "1, 2 or 4"
std::string divisors_of(uint64_t number) {
  std::vector<uint64_t> divisors;
  for (uint64_t divisor = 1; divisor <= number / divisor; ++divisor) {
    if (number % divisor != 0) continue;
    divisors.push_back(divisor);
    if (divisor != number / divisor) divisors.push_back(number / divisor);
  }
  if (divisors.size() < 2) return "1";
  std::ranges::sort(divisors);
  return fmt::format("{} or {}", fmt::join(divisors.begin(), divisors.end() - 1, ", "),
                     divisors.back());
}

}  // namespace

void check_micro_batch_size(uint64_t batch_size, uint64_t ranks, uint64_t size) {
  if (size > 0 && batch_size % size == 0) return;
  const uint64_t rows = batch_size * ranks;
  if (size == 0 || rows % size != 0) {
    throw UsageError(fmt::format(
        "A global batch of {} cannot be cut into micro-batches of {}. On {} with batch_size={}, "
        "the micro-batch size can be {}.",
        counted(rows, "row"), size, counted(ranks, "rank"), batch_size, divisors_of(batch_size)));
  }
  throw UsageError(fmt::format(
      "A global batch of {0} rows makes {1} of {2}, which {3} ranks cannot share equally. Run it "
      "on a number of ranks that divides {4}: {5}. Or, on {3} ranks, the micro-batch size can be "
      "{6}, which trains other weights.",
      rows, counted(rows / size, "micro-batch", "micro-batches"), size, ranks, rows / size,
      divisors_of(rows / size), divisors_of(batch_size)));
}

MicroPlan::MicroPlan(std::vector<RankRows> ranks, uint64_t size, bool joins_lone_row)
    : ranks_(std::move(ranks)), starts_{0}, size_(size) {
  for (const RankRows& rank : ranks_) starts_.push_back(starts_.back() + rank.rows);
  const uint64_t rows = starts_.back();
  if (size == 0) throw UsageError("A micro-batch needs at least one row.");
  if (rows == 0) throw UsageError("The batch has no row on any rank. Skip empty batches.");
  count_ = divide_up(rows, size);
  if (joins_lone_row && count_ > 1 && rows % size == 1) --count_;
}

double MicroPlan::total_weight() const {
  return static_cast<double>(starts_.back()) / static_cast<double>(size_);
}

Interval MicroPlan::micro_batches_of(size_t rank) const {
  const uint64_t each = divide_up(count_, ranks_.size());
  return {std::min(rank * each, count_), std::min((rank + 1) * each, count_)};
}

Interval MicroPlan::rows_of(Interval micro_batches) const {
  const auto start = [&](uint64_t number) {
    return number == count_ ? starts_.back() : number * size_;
  };
  return {start(micro_batches.begin), start(micro_batches.end)};
}

Interval MicroPlan::rows_needed_by(size_t rank) const {
  const Interval own = micro_batches_of(rank);
  return rows_of(ranks_.at(rank).must_run && own.size() == 0 ? Interval{0, 1} : own);
}

Interval MicroPlan::rows_held_by(size_t rank) const {
  return {starts_.at(rank), starts_.at(rank + 1)};
}

bool MicroPlan::moves_rows() const {
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (rows_needed_by(rank) != rows_held_by(rank)) return true;
  }
  return false;
}

std::vector<Interval> MicroPlan::rows_sent_by(size_t from) const {
  const Interval held = rows_held_by(from);
  const auto own = [&](uint64_t row) { return std::clamp(row, held.begin, held.end) - held.begin; };
  std::vector<Interval> sent(ranks_.size());
  for (size_t to = 0; to < sent.size(); ++to) {
    const Interval needed = rows_needed_by(to);
    sent[to] = {own(needed.begin), own(needed.end)};
  }
  return sent;
}

std::vector<MicroBatch> MicroPlan::micro_batches(size_t rank, Key key) const {
  const Key branch = key.child(kMicroBatchBranch);
  const Interval own = micro_batches_of(rank);
  const Interval needed = rows_needed_by(rank);
  if (own.size() == 0 && needed.size() > 0) return {{needed, branch.child(0), 0, 0}};
  std::vector<MicroBatch> planned;
  SumStack stack(count_);
  for (uint64_t number = own.begin; number < own.end; ++number) {
    const Interval rows = rows_of({number, number + 1});
    planned.push_back({{rows.begin - needed.begin, rows.end - needed.begin},
                       branch.child(number),
                       static_cast<double>(rows.size()) / static_cast<double>(size_),
                       stack.push({number, number + 1})});
  }
  return planned;
}

std::vector<Interval> MicroPlan::sums_of(size_t rank) const {
  SumStack stack(count_);
  const Interval own = micro_batches_of(rank);
  for (uint64_t number = own.begin; number < own.end; ++number) stack.push({number, number + 1});
  return stack.sums();
}

std::vector<size_t> MicroPlan::sum_counts() const {
  std::vector<size_t> counts(ranks_.size());
  for (size_t rank = 0; rank < counts.size(); ++rank) counts[rank] = sums_of(rank).size();
  return counts;
}

std::vector<std::vector<MicroPlan::Addition>> MicroPlan::levels() const {
  // The next free number in each round of the exchange.
  const std::vector<size_t> counts = sum_counts();
  std::vector<size_t> numbers(std::ranges::max(counts));
  for (size_t round = 0; round < numbers.size(); ++round) {
    for (const size_t count : counts) numbers[round] += std::min(round, count);
  }

  struct Held {
    size_t number;
    size_t level;  // the first at which it is complete
  };
  std::vector<Held> held;
  std::vector<std::vector<Addition>> levels;
  SumStack stack(count_);
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    size_t round = 0;
    for (const Interval sum : sums_of(rank)) {
      Held latest{numbers[round++]++, 0};
      for (size_t left = stack.push(sum); left > 0; --left) {
        const size_t level = std::max(held.back().level, latest.level);
        levels.resize(std::max(levels.size(), level + 1));
        levels[level].emplace_back(held.back().number, latest.number);
        latest = {held.back().number, level + 1};
        held.pop_back();
      }
      held.push_back(latest);
    }
  }
  ensure(held.size() == 1, "the partial sums of micro-batches form no tree");
  return levels;
}

}  // namespace stoker

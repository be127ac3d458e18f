#include "stoker/ledger/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "stoker/base/error.h"
#include "stoker/ledger/folder.h"
#include "stoker/ledger/outcome.h"
#include "stoker/ledger/phrases.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker::ledger {
namespace {

constexpr uint64_t kStepsBetweenReports = 4096;

struct Run {
  explicit Run(const std::string& folder) : ranks(list_ledgers(folder)) {
    for (const auto& [rank, parts] : ranks) {
      Reader reader(parts.front());
      Step step;
      reader.next(step);
      if (!reader.header()) continue;
      if (reader.header()->rank != rank) {
        throw UsageError(fmt::format("{} is the ledger of rank {}. Give it back its name.",
                                     printable(parts.front()), reader.header()->rank));
      }
      world_size = std::max(world_size, reader.header()->world_size);
    }
  }

  Listing ranks;
  uint32_t world_size = 0;  // if no header is whole
};

// Whether a process that is not its rank's last did a job of its own, such as one fold of several:
// it exited, and the next did not go on from its weights.
bool stands_alone(const std::vector<Part>& parts, size_t part) {
  const std::string& path = parts[part].paths.front();
  Reader reader(path);
  for (Step step; reader.next(step);) {
  }
  return reader.end() && reader.steps() > 0 &&
         align(path, parts[part + 1].paths.front()).skipped_a == 0;
}

// Whether both parts end with the same weights. Damage on the way there leaves that unknown.
bool end_alike(uint32_t rank, const Part& a, const Part& b, const CompareOptions& options) {
  const auto end_of = [&](const Part& part) -> std::optional<End> {
    PartReader reader(part);
    try {
      for (Step step; reader.next(step);) {
        if (options.on_progress && step.number % kStepsBetweenReports == 0)
          options.on_progress(rank, step.number);
      }
    } catch (const DataError&) {
      return {};
    }
    return reader.discord() ? std::nullopt : reader.end();
  };
  const std::optional<End> ours = end_of(a);
  if (!ours || ours->weights_sha256.empty()) return false;
  const std::optional<End> theirs = end_of(b);
  return theirs && theirs->ending == ours->ending && theirs->weights_sha256 == ours->weights_sha256;
}

class Comparison {
 public:
  explicit Comparison(const CompareOptions& options) : options_(options) {}

  void add_rank(uint32_t rank, const std::vector<Part>& a, const std::vector<Part>& b) {
    // Each part of a restarted run is held against the other run's only part, or its counterpart.
    const size_t parts = std::max(a.size(), b.size());
    uint64_t equal_steps = 0;
    uint64_t covered = 0;
    for (size_t part = 0; part < parts; ++part) {
      const bool is_whole = part + 1 == parts || (a.size() == b.size() && stands_alone(a, part) &&
                                                  stands_alone(b, part));
      Outcome outcome = compare_parts(rank, a[std::min(part, a.size() - 1)],
                                      b[std::min(part, b.size() - 1)], is_whole);
      // A restart repeats the steps since its checkpoint.
      const uint64_t start = outcome.resumed_at.value_or(0);
      const uint64_t repeated = a.size() == b.size() ? 0 : covered - std::min(covered, start);
      equal_steps += outcome.equal_steps - std::min(outcome.equal_steps, repeated);
      covered = std::max(covered, start + outcome.equal_steps);
      const bool differs = outcome.evidence || outcome.shortfall;
      if (parts > 1) {
        outcome.notes.push_back(
            differs ? fmt::format("This is in process {} of the {} that took rank {} in turn.",
                                  part + 1, parts, rank)
                    : fmt::format("{} processes took rank {} in turn, and each was compared.",
                                  parts, rank));
      }
      for (const std::string& gap : outcome.not_compared) add_once(not_compared_, gap);
      if (!differs && part + 1 < parts) continue;
      if (outcome.evidence && parts == 1) last_ = std::min(last_, outcome.place.step);
      if (!worst_ || outcome.urgency() < worst_->urgency()) worst_ = std::move(outcome);
      break;
    }
    // As many parts in both runs may be trainings of their own, each with its final weights.
    for (size_t back = a.size() == b.size() ? parts : 1; back > 0; --back) {
      endings_.emplace_back(rank, a[a.size() - back], b[b.size() - back]);
    }
    equal_steps_ = std::min(equal_steps_, equal_steps);
    ++ranks_;
  }

  Report report() && {
    Report report;
    if (!worst_) return report;
    Outcome& outcome = *worst_;
    report.identical = !outcome.evidence && !outcome.shortfall;
    report.equal_steps = equal_steps_;
    report.ranks = ranks_;
    report.resumed_at = outcome.resumed_at;
    report.weights_sha256 = outcome.weights_sha256;
    report.untrained_sha256 = std::move(outcome.untrained_sha256);
    if (report.identical) {
      report.not_compared = std::move(not_compared_);
      report.not_compared.emplace_back(
          "any tensor that is no parameter, buffer or optimizer's state, such as an average kept "
          "in a list");
      report.final_weights_equal = !report.weights_sha256.empty();
    }
    report.setup = std::move(outcome.setup);
    report.notes = std::move(outcome.notes);
    if (outcome.shortfall) {
      report.cause = std::move(*outcome.shortfall);
      if (report.cause.kind == "length") report.place = outcome.place;
    }
    if (!outcome.evidence) return report;

    Evidence& evidence = *outcome.evidence;
    evidence.local_gradients_equal =
        equal_before_reduction_[outcome.place.step] == evidence.world_size;
    report.place = outcome.place;
    report.stage = evidence.difference.stage;
    report.tensor = evidence.difference.tensor;
    report.what = describe_difference(evidence.difference);
    report.equal = still_equal(evidence, outcome.equal_steps);
    report.cause = find_cause(evidence);
    report.final_weights_equal = std::ranges::all_of(endings_, [&](const auto& ending) {
      const auto& [rank, a, b] = ending;
      return end_alike(rank, a, b, options_);
    });
    if (!evidence.exact && evidence.difference.stage > Stage::kGenerator) {
      report.notes.push_back(fmt::format(
          "--every left most tensors out, so they may have parted at any step {}. Record every "
          "step to know.",
          outcome.last_full_step ? fmt::format("after {}", *outcome.last_full_step) : "so far"));
    }
    return report;
  }

 private:
  Outcome compare_parts(uint32_t rank, const Part& a, const Part& b, bool is_whole) {
    const Alignment alignment =
        options_.align ? align(a.paths.front(), b.paths.front()) : Alignment();
    Pair pair(a, b, alignment);
    bool differs = false;
    uint64_t stop = 0;
    do {
      if (options_.on_progress) options_.on_progress(rank, pair.position());
      stop = std::min(last_, pair.position() + kStepsBetweenReports);
      differs = pair.advance(stop);
    } while (pair.position() > stop && stop < last_);

    Outcome outcome;
    outcome.equal_steps = pair.equal_steps();
    outcome.place = {pair.position(), alignment.skipped_a + pair.equal_steps(),
                     alignment.skipped_b + pair.equal_steps(), rank};
    outcome.last_full_step = pair.last_full_step();
    outcome.setup = differing_facts(pair.a().facts(), pair.b().facts());
    if (auto note = note_on_hidden_values(pair.a().facts(), pair.b().facts()); !note.empty()) {
      outcome.notes.push_back(std::move(note));
    }
    if (alignment.skipped() > 0) {
      outcome.resumed_at = alignment.skipped();
      outcome.notes.push_back(fmt::format(
          "{0} starts from the weights that {1} had before step {2}. Steps are counted as in {1}.",
          alignment.skipped_a > 0 ? "B" : "A", alignment.skipped_a > 0 ? "A" : "B",
          alignment.skipped()));
    }
    if (differs) {
      if (pair.local_gradients_equal()) ++equal_before_reduction_[pair.position()];
      outcome.evidence = pair.evidence();
    } else if (pair.position() <= last_) {
      judge_ends(pair, is_whole, outcome);
    }
    return outcome;
  }

  const CompareOptions& options_;
  uint64_t last_ = Pair::kNoLimit;  // no later step can be the first to differ
  uint64_t equal_steps_ = Pair::kNoLimit;
  uint32_t ranks_ = 0;
  std::optional<Outcome> worst_;
  std::vector<std::string> not_compared_;
  std::vector<std::tuple<uint32_t, Part, Part>> endings_;  // a rank, and its parts in A and B
  std::map<uint64_t, uint32_t> equal_before_reduction_;  // ranks, by the step at which they differ
};

Cause lacks(uint32_t rank, std::string_view run) {
  return {"incomplete", fmt::format("{} has no ledger of rank {}.", run, rank),
          "Copy every host's ledgers into the run's folder.", true};
}

std::optional<Cause> missing_rank(const Run& a, const Run& b) {
  for (const auto& [name, run, other] : {std::tuple("A", &a, &b), std::tuple("B", &b, &a)}) {
    for (const auto& entry : other->ranks) {
      if (!run->ranks.contains(entry.first)) return lacks(entry.first, name);
    }
    for (uint32_t rank = 0; rank < run->world_size; ++rank) {
      if (!run->ranks.contains(rank)) return lacks(rank, name);
    }
  }
  return {};
}

std::vector<Part> parts_at(const std::vector<std::string>& paths) {
  std::vector<Part> parts(paths.size());
  std::ranges::transform(paths, parts.begin(), Part::of);
  return parts;
}

Report compare_launches(const std::vector<Launch>& a, const std::vector<Launch>& b,
                        const CompareOptions& options) {
  std::array<std::vector<Part>, 2> parts;
  std::array<std::vector<uint32_t>, 2> ranks;
  for (size_t run = 0; run < 2; ++run) {
    for (const Launch& launch : run == 0 ? a : b) {
      if (launch.missing_rank) return {.cause = lacks(*launch.missing_rank, run == 0 ? "A" : "B")};
      parts[run].push_back(launch.part);
      ranks[run].push_back(launch.world_size);
    }
  }
  Comparison comparison(options);
  comparison.add_rank(0, parts[0], parts[1]);
  Report report = std::move(comparison).report();
  report.ranks = ranks[0].back();
  report.ranks_a = std::move(ranks[0]);
  report.ranks_b = std::move(ranks[1]);
  return report;
}

}  // namespace

Report compare_runs(const std::string& folder_a, const std::string& folder_b,
                    const CompareOptions& options) {
  const Run a(folder_a);
  const Run b(folder_b);
  if (a.ranks.empty() || b.ranks.empty()) {
    const std::string& empty = a.ranks.empty() ? folder_a : folder_b;
    return {.cause = no_steps(fmt::format("{} holds no ledger.", empty))};
  }
  const std::vector<Launch> launches_a = launches_of(a.ranks);
  const std::vector<Launch> launches_b = launches_of(b.ranks);
  if (are_compared_joined(launches_a, launches_b)) {
    return compare_launches(launches_a, launches_b, options);
  }
  if (a.world_size != b.world_size && a.world_size != 0 && b.world_size != 0) {
    return {.cause = {"ranks",
                      fmt::format("The number of ranks is {} in A and {} in B, so the ranks have "
                                  "other batches to compare, and add their gradients otherwise.",
                                  a.world_size, b.world_size),
                      "Use the same number of ranks, or train both runs with "
                      "stoker.ddp.MicroBatches, whose weights do not depend on it.",
                      true}};
  }

  Comparison comparison(options);
  for (const auto& [rank, parts] : a.ranks) {
    if (b.ranks.contains(rank))
      comparison.add_rank(rank, parts_at(parts), parts_at(b.ranks.at(rank)));
  }
  Report report = std::move(comparison).report();
  if (std::optional<Cause> missing = missing_rank(a, b)) {
    report.final_weights_equal = false;
    if (report.stage) {
      report.notes.push_back(missing->text + " The runs may have parted there first.");
    } else {
      report.identical = false;
      report.weights_sha256.clear();
      report.untrained_sha256.clear();
      report.not_compared.clear();
      report.cause = std::move(*missing);
    }
  }
  return report;
}

}  // namespace stoker::ledger

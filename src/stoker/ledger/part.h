// What is compared with another run in one piece: one process's ledger, or the ledgers of all ranks
// of one launch, read as if a single rank had trained on the global batches.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/ledger/folder.h"
#include "stoker/ledger/reader.h"

namespace stoker::ledger {

// A run has this fact if stoker.ddp.MicroBatches computes its gradients.
constexpr std::string_view kMicroBatchFact = "micro_batches.size";

struct Part {
  std::vector<std::string> paths;  // in the order of the ranks
  bool is_joined = false;          // which a launch of one rank can be too

  static Part of(std::string path) { return {{std::move(path)}, false}; }
};

// One start of a job, such as the first or a restart.
struct Launch {
  Part part;
  uint32_t world_size = 0;
  bool has_steps = false;
  bool has_micro_batches = false;
  std::optional<uint32_t> missing_rank{};  // the lowest that has no ledger
};

// A run's launches in order, by rank 0's ledgers. Throws as Reader::next does.
std::vector<Launch> launches_of(const Listing& listing);

// Whether two runs are compared launch by launch, in place of rank by rank: their numbers of ranks
// differ, and all their steps use micro-batches.
bool are_compared_joined(const std::vector<Launch>& a, const std::vector<Launch>& b);

// A rank that has another value than rank 0.
struct Discord {
  uint32_t rank = 0;
  Kind kind = Kind::kParameters;
  std::string tensor;  // empty for the final weights
};

// Has the interface and the contract of Reader.
//
// A joined step has the global batches without padding, rank 0's tensors and generators, and the
// tensors that only other ranks have. It has no batch that is not a slice of a global one.
class PartReader {
 public:
  explicit PartReader(const Part& part);

  bool next(Step& step);

  const std::optional<Header>& header() const { return ranks_.front().reader.header(); }
  const Facts& facts() const { return ranks_.front().reader.facts(); }
  const std::optional<End>& end() const { return is_joined_ ? end_ : ranks_.front().reader.end(); }
  uint64_t steps() const { return steps_; }

  bool is_joined() const { return is_joined_; }
  // The first so far. One in a gradient or a parameter goes before any other.
  const std::optional<Discord>& discord() const { return discord_; }

 private:
  struct Rank {
    Reader reader;
    Step step{};
    bool holds_step = false;
  };

  void join_section(Kind kind, Section& section);
  void join_ends();

  std::vector<Rank> ranks_;
  bool is_joined_;
  uint64_t steps_ = 0;
  std::optional<End> end_;
  std::optional<Discord> discord_;
};

}  // namespace stoker::ledger

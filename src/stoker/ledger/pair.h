#pragma once

#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/ledger/cause.h"
#include "stoker/ledger/part.h"

namespace stoker::ledger {

// The steps of a full run that came before the first of a resumed one. At most one is above 0.
struct Alignment {
  uint64_t skipped_a = 0;
  uint64_t skipped_b = 0;

  uint64_t skipped() const { return skipped_a + skipped_b; }
};

// If one ledger starts from the weights that a step of the other left, returns how many of the
// other's steps to skip. Throws as Reader::next does.
Alignment align(const std::string& path_a, const std::string& path_b);

// Walks the parts of two runs side by side, in constant memory. Either may still be growing.
class Pair {
 public:
  static constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();

  Pair(const Part& a, const Part& b, Alignment alignment = {});

  // Goes on until they differ, one has no further step, or position() is past `last`. True once
  // they differ. Throws as Reader::next does.
  bool advance(uint64_t last = kNoLimit);

  // The step at which they differ, or else the next to compare, as the longer history counts.
  uint64_t position() const { return alignment_.skipped() + equal_steps_; }
  uint64_t equal_steps() const { return equal_steps_; }
  const PartReader& a() const { return a_.reader; }
  const PartReader& b() const { return b_.reader; }
  // Whether the run has a step at position().
  bool a_goes_on() const { return a_.holds_step; }
  bool b_goes_on() const { return b_.holds_step; }
  // Whether the latest step compared had local gradients in both runs, all equal.
  bool local_gradients_equal() const { return local_gradients_equal_; }
  // The random generators whose states differed in the latest step compared.
  const std::vector<std::string>& generators() const { return generators_; }
  // The latest equal step that both recorded in full.
  std::optional<uint64_t> last_full_step() const { return last_full_step_; }
  // Whether some equal step was not recorded in full by both.
  bool is_thinned() const { return is_thinned_; }
  // Whether some step had batches in both runs, and no step's batches had to be passed over.
  bool has_compared_batches() const { return has_batches_ && !has_passed_over_batches_; }

  // Gathers the evidence once advance() has found a difference. It reads ahead, so it must be the
  // last call. The fields that depend on all ranks are left unset.
  Evidence evidence();

 private:
  struct Side {
    explicit Side(const Part& part) : reader(part) {}

    bool load(uint64_t skipped);
    void release();
    // Whether the run's steps draw from that generator. Unknown for a ledger of one step.
    std::optional<bool> draws_from(const std::string& generator, const Step* following) const;

    PartReader reader;
    Step step;
    bool holds_step = false;
    Section generators_before;
    std::deque<Batch> background;
  };

  bool is_first_resumed() const { return equal_steps_ == 0 && alignment_.skipped() > 0; }
  std::optional<Difference> compare();
  std::optional<Difference> compare_background();
  void follow_generators(const std::vector<std::string>& differed);
  std::vector<std::string> generators_in_use(Stage stage);

  Alignment alignment_;
  Side a_;
  Side b_;
  uint64_t equal_steps_ = 0;
  std::optional<uint64_t> last_full_step_;
  bool local_gradients_equal_ = false;
  bool is_thinned_ = false;
  bool has_batches_ = false;
  bool has_passed_over_batches_ = false;
  std::vector<std::string> generators_;
  std::map<std::string, ExtraDraws> draws_;  // where each of generators_ began to differ, if known
  std::optional<Difference> difference_;
};

}  // namespace stoker::ledger

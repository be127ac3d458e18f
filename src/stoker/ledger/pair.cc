#include "stoker/ledger/pair.h"

#include <algorithm>

#include "stoker/base/error.h"

namespace stoker::ledger {
namespace {

constexpr size_t kMostInBackground = 1024;

// The steps of `path` up to the one that leads to `first`, and then up to its optimizer's next
// turn.
uint64_t steps_before(const Step& first, const std::string& path) {
  Reader reader(path);
  Step step;
  Section own_start;
  while (reader.next(step)) {
    if (step.number == 0) own_start = step[Kind::kInitial];
    if (!leads_to(step, first[Kind::kInitial])) continue;
    // A thin step's few tensors may not have moved from a constant that any run starts with.
    if (leads_to(step, own_start)) continue;
    while (reader.next(step)) {
      if (step.optimizer == first.optimizer) return step.number;
    }
    return reader.steps();
  }
  return 0;
}

}  // namespace

Alignment align(const std::string& path_a, const std::string& path_b) {
  Step a;
  Step b;
  if (!Reader(path_a).next(a) || !Reader(path_b).next(b)) return {};
  if (!compare_sections(Stage::kInitial, a[Kind::kInitial], b[Kind::kInitial], false)) return {};
  if (const uint64_t skipped = steps_before(b, path_a)) return {skipped, 0};
  return {0, steps_before(a, path_b)};
}

bool Pair::Side::load(uint64_t skipped) {
  while (!holds_step && reader.next(step)) {
    holds_step = true;
    if (step.number < skipped) release();
  }
  return holds_step;
}

void Pair::Side::release() {
  generators_before = step[Kind::kGenerators];
  holds_step = false;
}

std::optional<bool> Pair::Side::draws_from(const std::string& generator,
                                           const Step* following) const {
  // Seeding looks like drawing, so a first step is judged by the second.
  if (!generators_before.names && following == nullptr) return {};
  const Section& other =
      generators_before.names ? generators_before : (*following)[Kind::kGenerators];
  return other.find(generator) != step[Kind::kGenerators].find(generator);
}

Pair::Pair(const Part& a, const Part& b, Alignment alignment)
    : alignment_(alignment), a_(a), b_(b) {}

bool Pair::advance(uint64_t last) {
  while (!difference_ && position() <= last) {
    const bool has_a = a_.load(alignment_.skipped_a);
    const bool has_b = b_.load(alignment_.skipped_b);
    if (!has_a || !has_b) break;
    difference_ = compare();
    if (difference_) break;
    if (a_.step.full && b_.step.full) {
      last_full_step_ = position();
    } else {
      is_thinned_ = true;
    }
    a_.release();
    b_.release();
    ++equal_steps_;
  }
  return difference_.has_value();
}

std::optional<Difference> Pair::compare() {
  const Step& a = a_.step;
  const Step& b = b_.step;
  const Section& local = a[Kind::kLocalGradients];
  local_gradients_equal_ = local.names && !compare_sections(Stage::kLocalGradient, local,
                                                            b[Kind::kLocalGradients], true);
  const std::vector<std::string> differed = std::exchange(generators_, differing_generators(a, b));
  follow_generators(differed);
  has_batches_ = has_batches_ || (!a.batches.empty() && !b.batches.empty());

  std::optional<Difference> found = compare_steps(a, b, is_first_resumed());
  // Across numbers of ranks only the outcome decides: not every collation can be joined by rows,
  // and outside the loop over micro-batches a rank draws for its own slice.
  if (a_.reader.is_joined()) {
    if (!found || found->stage != Stage::kBatch || compare_outcomes(a, b)) return found;
    has_passed_over_batches_ = true;
    return {};
  }
  if (found && found->stage <= Stage::kBatch) return found;
  if (auto batch = compare_background()) return batch;
  // A generator that never agreed is one that nobody seeded, and often one that nobody uses. It is
  // blamed only for another difference, in evidence().
  for (const std::string& name : generators_) {
    if (a_.generators_before.find(name) && b_.generators_before.find(name) &&
        std::ranges::count(differed, name) == 0) {
      return Difference{.stage = Stage::kGenerator, .tensor = name};
    }
  }
  return found;
}

void Pair::follow_generators(const std::vector<std::string>& differed) {
  for (const std::string& name : generators_) {
    if (std::ranges::count(differed, name) > 0) continue;
    draws_.erase(name);
    if (is_first_resumed()) continue;
    if (std::optional<ExtraDraws> draws = find_extra_draws(a_.step, b_.step, name)) {
      draws->step = position();
      draws_[name] = std::move(*draws);
    }
  }
}

// Which step such a batch falls in is a matter of timing, so they are compared in order alone.
std::optional<Difference> Pair::compare_background() {
  if (alignment_.skipped() > 0) return {};
  for (Side* side : {&a_, &b_}) {
    for (const Batch& batch : side->step.batches) {
      if (batch.background) side->background.push_back(batch);
    }
  }
  while (!a_.background.empty() && !b_.background.empty()) {
    if (auto found = compare_batches(a_.background.front(), b_.background.front(), false))
      return found;
    a_.background.pop_front();
    b_.background.pop_front();
  }
  // Only one run fetches in the background.
  for (Side* side : {&a_, &b_}) {
    if (side->background.size() > kMostInBackground) side->background.clear();
  }
  return {};
}

std::vector<std::string> Pair::generators_in_use(Stage stage) {
  Side& witness = alignment_.skipped_b > 0 ? b_ : a_;
  Step following;
  const bool has_following = !witness.generators_before.names && witness.reader.next(following);
  std::vector<std::string> names;
  for (const std::string& name : generators_) {
    const auto extra = draws_.find(name);
    const bool is_fresh = extra != draws_.end() && extra->second.step == position();
    const bool is_in_model = is_fresh && (extra->second.phase == Phase::kForward ||
                                          extra->second.phase == Phase::kBackward);
    // What the model drew for a batch is an effect of that batch.
    if (stage == Stage::kBatch && is_in_model && a_.step.batches.size() == 1) continue;
    // torch's loaders draw their order and their workers' seeds from it, at the start of an epoch.
    const bool seeds_batches = name == "torch" && stage == Stage::kBatch;
    const auto drawn = witness.draws_from(name, has_following ? &following : nullptr);
    if (seeds_batches || is_in_model || drawn.value_or(name.starts_with("torch")))
      names.push_back(name);
  }
  std::ranges::stable_partition(names,
                                [](const std::string& name) { return name.starts_with("torch"); });
  return names;
}

Evidence Pair::evidence() {
  ensure(difference_.has_value(), "evidence is asked of ledgers that do not differ");
  const Step& a = a_.step;
  const Step& b = b_.step;
  Evidence evidence;
  evidence.difference = *difference_;
  evidence.facts_a = a_.reader.facts();
  evidence.facts_b = b_.reader.facts();
  evidence.resumed = is_first_resumed();
  evidence.generators = generators_;
  evidence.evaluation_batches_a = a.evaluation_batches;
  evidence.evaluation_batches_b = b.evaluation_batches;
  evidence.batches_seen = !a.batches.empty() && !b.batches.empty();
  const auto differs = [&](Stage stage, Kind kind) {
    return compare_sections(stage, a[kind], b[kind], false).has_value();
  };
  evidence.buffers_differ = differs(Stage::kBuffer, Kind::kBuffers);
  evidence.state_differs = differs(Stage::kOptimizerState, Kind::kOptimizerState);
  evidence.exact = a.full && b.full && (equal_steps_ == 0 || last_full_step_ == position() - 1);
  evidence.optimizer = a.optimizer;
  evidence.world_size = a_.reader.header()->world_size;
  evidence.world_size_b = b_.reader.header()->world_size;
  evidence.is_first = equal_steps_ == 0;
  evidence.draws = draws_;
  evidence.loading_draws = draws_in(a, Phase::kLoading) || draws_in(b, Phase::kLoading);
  const Step& full = alignment_.skipped_b > 0 ? b : a;
  evidence.may_draw_order = !full.has_draws || draws_in(full, Phase::kLoading);
  evidence.is_joined = a_.reader.is_joined();
  const Section& gradients = a[Kind::kGradients];
  evidence.has_gradient = !gradients.names || gradients.find(difference_->tensor).has_value();
  evidence.discord_a = a_.reader.discord();
  evidence.discord_b = b_.reader.discord();

  const Stage stage = evidence.difference.stage;
  evidence.generators_in_use = generators_in_use(stage);
  const bool may_be_drawn = stage == Stage::kLocalGradient ||
                            (stage == Stage::kGradient && !local_gradients_equal_) ||
                            (stage == Stage::kUntrained && !evidence.is_first);
  if (may_be_drawn && !evidence.generators_in_use.empty()) {
    evidence.difference = {.stage = Stage::kGenerator,
                           .tensor = evidence.generators_in_use.front()};
  }
  return evidence;
}

}  // namespace stoker::ledger

#include "stoker/transform/auto_augment.h"

namespace stoker {
namespace {

Operation draw_operation(Random& random) {
  return static_cast<Operation>(random.between(0, static_cast<int>(Operation::kEqualize)));
}

void check_bins(int bins, std::string_view step) {
  checked_number(bins, {2, 1e6}, step, "num_magnitude_bins");
}

}  // namespace

OperationTransform::OperationTransform(std::string_view name, const OperationOptions& options)
    : ImageTransform(name), sampling_(options.filter, options.fill, name) {}

void OperationTransform::change(Canvas& canvas, Key key) const {
  for (const Action action : draw(canvas.size(), key)) perform(action, canvas, sampling_);
}

RandAugment::RandAugment(int count, int bin, int bins, const OperationOptions& options)
    : OperationTransform("RandAugment", options),
      count_(count),
      bin_(bin),
      magnitudes_{bins, false, options.dialect} {
  checked_number(count, {0, 1000}, name(), "num_ops");
  check_bins(bins, name());
  checked_number(bin, {0, bins - 1}, name(), "magnitude");
}

std::vector<Action> RandAugment::draw(Size image, Key key) const {
  Random random(key);
  std::vector<Action> actions(count_);
  for (Action& action : actions) {
    const Operation operation = draw_operation(random);
    action = magnitudes_.action(operation, bin_, random.chance(0.5), image);
  }
  return actions;
}

TrivialAugmentWide::TrivialAugmentWide(int bins, const OperationOptions& options)
    : OperationTransform("TrivialAugmentWide", options), magnitudes_{bins, true, options.dialect} {
  check_bins(bins, name());
}

std::vector<Action> TrivialAugmentWide::draw(Size image, Key key) const {
  Random random(key);
  const Operation operation = draw_operation(random);
  const int bin = random.between(0, magnitudes_.bins - 1);
  return {magnitudes_.action(operation, bin, random.chance(0.5), image)};
}

AutoAugment::AutoAugment(Policy policy, const OperationOptions& options)
    : OperationTransform("AutoAugment", options),
      policy_(std::move(policy)),
      magnitudes_{kPolicyBins, false, options.dialect} {
  if (policy_.empty()) throw UsageError("AutoAugment got a policy with nothing to choose from.");
  for (const auto& row : policy_) {
    for (const PolicyStep& step : row) {
      checked_probability(step.probability, name());
      checked_number(step.bin, {0, kPolicyBins - 1}, name(), "magnitude");
    }
  }
}

std::vector<Action> AutoAugment::draw(Size image, Key key) const {
  Random random(key);
  std::vector<Action> actions;
  for (const PolicyStep& step : policy_[random.below(policy_.size())]) {
    const bool taken = random.chance(step.probability);
    const bool negative = random.chance(0.5);
    if (taken) actions.push_back(magnitudes_.action(step.operation, step.bin, negative, image));
  }
  return actions;
}

}  // namespace stoker

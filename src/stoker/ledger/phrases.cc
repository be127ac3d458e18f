#include "stoker/ledger/phrases.h"

#include <fmt/format.h>

#include <algorithm>

namespace stoker::ledger {

std::string describe_difference(const Difference& difference) {
  const std::string share =
      fmt::format(" ({} of {} differ)", difference.differing, difference.compared);
  const std::string& name = difference.tensor;
  switch (difference.stage) {
    case Stage::kInitial:
      return "the initial value of " + name + share;
    case Stage::kBatch:
      return name.empty() ? "the batches fetched" : "the batch's field " + name + share;
    case Stage::kGenerator:
      return "the RNG state of " + name;
    case Stage::kUntrained:
      return "the untrained parameter " + name + share;
    case Stage::kUntrainedBuffer:
      return "the untrained buffer " + name + share;
    case Stage::kLocalGradient:
      return "this rank's own gradient of " + name + share;
    case Stage::kGradient:
      return "the gradient of " + name + share;
    case Stage::kParameter:
      return "the parameter " + name + share;
    case Stage::kBuffer:
      return "the buffer " + name + share;
    case Stage::kOptimizerState:
      return "the optimizer's state " + name + share;
    case Stage::kFinalWeights:
      break;
  }
  return name.empty() ? "the final weights" : "the final weights of the untrained module " + name;
}

std::vector<std::string> still_equal(const Evidence& evidence, uint64_t equal_steps) {
  const Difference& difference = evidence.difference;
  const Stage stage = difference.stage;
  std::vector<std::string> equal;
  if (equal_steps > 0)
    equal.push_back(equal_steps == 1 ? "the step before"
                                     : fmt::format("the {} steps before", equal_steps));
  if (equal_steps == 0 && stage > Stage::kInitial)
    equal.emplace_back(evidence.resumed ? "the weights at the resume" : "the initial weights");
  if (stage == Stage::kFinalWeights) return equal;
  if (stage == Stage::kBatch) {
    const Batch& a = difference.batch_a;
    if (!a.indices.empty() && a.indices == difference.batch_b.indices)
      equal.emplace_back("the sample indices");
    for (const Field& field : a.fields) {
      if (equal.size() < 8 && std::ranges::count(difference.batch_b.fields, field) > 0)
        equal.push_back(field.name);
    }
  }
  if (stage > Stage::kBatch && evidence.batches_seen) equal.emplace_back("the batch");
  if (stage != Stage::kInitial && stage != Stage::kGenerator &&
      evidence.generators_in_use.empty()) {
    equal.emplace_back(evidence.generators.empty() ? "the RNG states" : "the RNG states in use");
  }
  if (stage == Stage::kGradient && evidence.local_gradients_equal)
    equal.emplace_back("every rank's own gradients");
  if (stage > Stage::kGradient) equal.emplace_back("the gradients");
  if (stage > Stage::kParameter) equal.emplace_back("the parameters");
  return equal;
}

}  // namespace stoker::ledger

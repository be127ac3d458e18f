#pragma once

#include <vector>

#include "stoker/transform/operations.h"

namespace stoker {

constexpr int kPolicyBins = 10;

struct PolicyStep {
  Operation operation;
  double probability;
  int bin = 0;  // below kPolicyBins
};

// AutoAugment picks one row, and takes each of its steps with the step's probability.
using Policy = std::vector<std::vector<PolicyStep>>;

// Those that Cubuk et al. learned ("AutoAugment", 2019), in torchvision's order.
Policy imagenet_policy();
Policy cifar10_policy();
Policy svhn_policy();

}  // namespace stoker

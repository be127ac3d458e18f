// The operations that AutoAugment, RandAugment and TrivialAugmentWide choose from.
#pragma once

#include <cstdint>

#include "stoker/transform/warping.h"

namespace stoker {

// Draws index this list, so its order is fixed.
enum class Operation : uint8_t {
  kIdentity,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kRotate,
  kBrightness,
  kColor,
  kContrast,
  kSharpness,
  kPosterize,
  kSolarize,
  kAutoContrast,
  kEqualize,
  kInvert,  // AutoAugment's alone
};

struct Action {
  Operation operation;
  double magnitude;
};

// torchvision's two versions round a few magnitudes differently.
enum class Dialect : uint8_t { kV1, kV2 };

// Evenly spaced strengths of each operation.
struct Magnitudes {
  int bins;           // at least 2
  bool wide = false;  // TrivialAugmentWide's
  Dialect dialect = Dialect::kV1;

  // `negative` counts only for the operations that have a direction.
  Action action(Operation operation, int bin, bool negative, Size image) const;
};

void perform(Action action, Canvas& canvas, const Sampling& sampling);

}  // namespace stoker

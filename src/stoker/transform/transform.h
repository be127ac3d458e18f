#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stoker/base/random.h"
#include "stoker/transform/canvas.h"

namespace stoker {

// One step of an augmentation, with torchvision's meaning. Constructors check their arguments and
// throw UsageError. A transform is immutable, so any number of threads may apply it.
class Transform {
 public:
  virtual ~Transform() = default;

  // Takes all its randomness from `key`. Throws UsageError where the step does not fit the image.
  virtual void apply(Canvas& canvas, Key key) const = 0;
};

// Steps in a row. Step i gets the key's child i. A Compose inside a Compose counts as its steps, so
// grouping changes no result.
class Compose final : public Transform {
 public:
  Compose() = default;
  explicit Compose(const std::vector<std::shared_ptr<const Transform>>& steps);

  void apply(Canvas& canvas, Key key) const override;

 private:
  std::vector<std::shared_ptr<const Transform>> steps_;
};

}  // namespace stoker

#pragma once

#include <vector>

#include "stoker/transform/policies.h"
#include "stoker/transform/transform.h"

namespace stoker {

struct OperationOptions {
  Filter filter = Filter::kNearest;
  Fill fill = {0};
  Dialect dialect = Dialect::kV1;
};

// A step that draws some operations and performs them.
class OperationTransform : public ImageTransform {
 public:
  virtual std::vector<Action> draw(Size image, Key key) const = 0;

 protected:
  OperationTransform(std::string_view name, const OperationOptions& options);

 private:
  void change(Canvas& canvas, Key key) const final;

  Sampling sampling_;
};

class RandAugment final : public OperationTransform {
 public:
  explicit RandAugment(int count = 2, int bin = 9, int bins = 31,
                       const OperationOptions& options = {});

  std::vector<Action> draw(Size image, Key key) const override;

 private:
  int count_;
  int bin_;
  Magnitudes magnitudes_;
};

class TrivialAugmentWide final : public OperationTransform {
 public:
  explicit TrivialAugmentWide(int bins = 31, const OperationOptions& options = {});

  std::vector<Action> draw(Size image, Key key) const override;

 private:
  Magnitudes magnitudes_;
};

class AutoAugment final : public OperationTransform {
 public:
  explicit AutoAugment(Policy policy = imagenet_policy(), const OperationOptions& options = {});

  std::vector<Action> draw(Size image, Key key) const override;

 private:
  Policy policy_;
  Magnitudes magnitudes_;
};

}  // namespace stoker

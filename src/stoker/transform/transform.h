#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "stoker/math/random.h"
#include "stoker/transform/canvas.h"

namespace stoker {

// One step of an augmentation, with torchvision's meaning. Constructors check their arguments and
// throw UsageError. A transform is immutable, so any number of threads may apply it.
class Transform {
 public:
  virtual ~Transform() = default;

  // What the step makes of a sample of this form, known before any sample runs. Throws UsageError,
  // with the reason in one sentence, where it could not give torchvision's values.
  virtual Form after(Form form) const { return form; }

  // The release of Pillow that the step asks to follow. Without one it follows the canvas's.
  virtual std::optional<PillowRule> pillow_rule() const { return std::nullopt; }

  // Whether it is a Compose of no steps.
  virtual bool is_empty() const { return false; }

  // Takes all its randomness from `key`. Throws UsageError where the step does not fit the image.
  virtual void apply(Canvas& canvas, Key key) const = 0;
};

// A step with Pillow's arithmetic, which takes an image and gives one.
class ImageTransform : public Transform {
 public:
  Form after(Form form) const final;
  void apply(Canvas& canvas, Key key) const final;

 protected:
  // The name is a literal.
  explicit ImageTransform(std::string_view name) : name_(name) {}

  std::string_view name() const { return name_; }

 private:
  virtual void change(Canvas& canvas, Key key) const = 0;

  std::string_view name_;
};

using Steps = std::vector<std::shared_ptr<const Transform>>;

// Steps in a row. Step i gets the key's child i. A Compose inside a Compose counts as its steps, so
// grouping changes no result.
class Compose final : public Transform {
 public:
  Compose() = default;
  // The Pillow rule holds for all steps, also if it comes from a Compose among them. Throws
  // UsageError for two different rules.
  explicit Compose(const Steps& steps, std::optional<PillowRule> rule = std::nullopt);

  Form after(Form form) const override;
  std::optional<PillowRule> pillow_rule() const override { return rule_; }
  bool is_empty() const override { return steps_.empty(); }
  void apply(Canvas& canvas, Key key) const override;

 private:
  Steps steps_;
  std::optional<PillowRule> rule_;
};

// Applies all of the steps with probability p, and otherwise none.
class RandomApply final : public Transform {
 public:
  explicit RandomApply(const Steps& steps, double p = 0.5);

  bool draw(Key key) const { return Random(key).chance(p_); }
  Form after(Form form) const override;
  std::optional<PillowRule> pillow_rule() const override { return steps_.pillow_rule(); }
  void apply(Canvas& canvas, Key key) const override;

 private:
  Compose steps_;
  double p_;
};

class Identity final : public Transform {
 public:
  void apply(Canvas& /*canvas*/, Key /*key*/) const override {}
};

// Uniform in the range. torch draws float32, which shows where the range is one number.
inline double draw_float(Random& random, std::pair<double, double> range) {
  return static_cast<float>(random.uniform(range.first, range.second));
}

// A box of this size at a uniform place inside the image. Like torchvision, it draws the top first.
inline Box draw_box(Random& random, Size size, Size image) {
  const int top = random.between(0, image.height - size.height);
  const int left = random.between(0, image.width - size.width);
  return {left, top, size.width, size.height};
}

}  // namespace stoker

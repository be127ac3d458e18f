#include "stoker/transform/transform.h"

#include <fmt/format.h>

#include "stoker/transform/checks.h"

namespace stoker {

Form ImageTransform::after(Form form) const {
  require_image(form, name_);
  return form;
}

void ImageTransform::apply(Canvas& canvas, Key key) const {
  require_image(canvas.form(), name_);
  change(canvas, key);
}

Compose::Compose(const Steps& steps, std::optional<PillowRule> rule) : rule_(rule) {
  for (const auto& step : steps) {
    if (!step) throw UsageError("Compose got a null step.");
    if (const std::optional<PillowRule> inner = step->pillow_rule()) {
      if (rule_ && rule_ != inner) {
        throw UsageError(fmt::format(
            "Compose cannot follow both Pillow {} and Pillow {}. Give the rule to the outermost "
            "Compose only.",
            static_cast<int>(*rule_), static_cast<int>(*inner)));
      }
      rule_ = inner;
    }
    if (const auto* group = dynamic_cast<const Compose*>(step.get())) {
      steps_.insert(steps_.end(), group->steps_.begin(), group->steps_.end());
    } else {
      steps_.push_back(step);
    }
  }
}

Form Compose::after(Form form) const {
  for (const auto& step : steps_) form = step->after(form);
  return form;
}

void Compose::apply(Canvas& canvas, Key key) const {
  if (rule_) canvas.follow(*rule_);
  for (size_t place = 0; place < steps_.size(); ++place) {
    steps_[place]->apply(canvas, key.child(place));
  }
}

RandomApply::RandomApply(const Steps& steps, double p)
    : steps_(steps), p_(checked_probability(p, "RandomApply")) {}

Form RandomApply::after(Form form) const {
  const Form applied = steps_.after(form);
  if (applied.stage != form.stage) {
    throw UsageError("RandomApply would change the type of some samples and not of others.");
  }
  return applied;
}

void RandomApply::apply(Canvas& canvas, Key key) const {
  if (draw(key)) steps_.apply(canvas, key);
}

}  // namespace stoker

#include "stoker/transform/transform.h"

namespace stoker {

Compose::Compose(const std::vector<std::shared_ptr<const Transform>>& steps) {
  for (const auto& step : steps) {
    if (!step) throw UsageError("Compose got a null step.");
    if (const auto* group = dynamic_cast<const Compose*>(step.get())) {
      steps_.insert(steps_.end(), group->steps_.begin(), group->steps_.end());
    } else {
      steps_.push_back(step);
    }
  }
}

void Compose::apply(Canvas& canvas, Key key) const {
  for (size_t place = 0; place < steps_.size(); ++place) {
    steps_[place]->apply(canvas, key.child(place));
  }
}

}  // namespace stoker

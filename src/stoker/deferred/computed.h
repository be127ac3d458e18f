// What the steps of steps.h have in common.
#pragma once

#include <functional>
#include <utility>

#include "stoker/deferred/picture.h"

namespace stoker::deferred {

// Throws UsageError unless the condition holds.
inline void require(bool condition) {
  if (!condition) throw UsageError("A deferred step cannot follow these arguments.");
}

// A step's result may be so large. Beyond that, it matters at which call memory runs out.
inline void require_usual(Size size) {
  constexpr int kLongestSide = 1 << 15;
  require(size.width > 0 && size.height > 0 && size.width < kLongestSide &&
          size.height < kLongestSide && size.area() <= kMaxPixels / 4);
}

// A picture whose pixels a function makes.
class Computed final : public Picture {
 public:
  using Make = std::function<Image(const Inputs& inputs, Box box)>;

  // `make` gives the stored channels of any box.
  static PicturePtr in_parts(const Format& format, Inputs inputs, Make make) {
    return std::make_shared<Computed>(format, std::move(inputs), std::move(make), false);
  }

  // `make` gives the whole result from the whole input.
  static PicturePtr at_once(const Format& format, const PicturePtr& input,
                            std::function<Image(Image&)> make) {
    const Make whole = [make = std::move(make)](const Inputs& inputs, Box /*box*/) {
      return make(*inputs[0]->pixels(Box::of(inputs[0]->size())));
    };
    return std::make_shared<Computed>(format, Inputs{input}, whole, true);
  }

  Computed(const Format& format, Inputs inputs, Make make, bool is_whole)
      : Picture(format, std::move(inputs)), make_(std::move(make)), is_whole_(is_whole) {}

 private:
  Box part_to_make(Box wanted) const override { return is_whole_ ? Box::of(size()) : wanted; }
  Image make(const Inputs& inputs, Box box) override { return make_(inputs, box); }

  Make make_;
  bool is_whole_;
};

}  // namespace stoker::deferred

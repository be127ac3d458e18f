#include "stoker/transform/affine.h"

#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

constexpr Range kAngles = {-1e6, 1e6};

std::optional<Pair> checked_centre(std::optional<Pair> centre, std::string_view step) {
  if (centre) {
    for (const double value : {centre->first, centre->second}) {
      checked_number(value, {-kMaxSide, kMaxSide}, step, "center");
    }
  }
  return centre;
}

}  // namespace

RandomRotation::RandomRotation(Range degrees, Filter filter, bool expand,
                               std::optional<Pair> centre, Fill fill)
    : ImageTransform("RandomRotation"),
      degrees_(checked_range(degrees, kAngles, name(), "degrees")),
      expand_(expand),
      centre_(checked_centre(centre, name())),
      sampling_(filter, std::move(fill), name()) {}

Rotation RandomRotation::draw(Key key) const {
  Random random(key);
  return {draw_float(random, degrees_), expand_, centre_};
}

void RandomRotation::change(Canvas& canvas, Key key) const { rotate(canvas, draw(key), sampling_); }

RandomAffine::RandomAffine(const AffineRanges& ranges, Filter filter, Fill fill,
                           std::optional<Pair> centre)
    : ImageTransform("RandomAffine"),
      ranges_(ranges),
      centre_(checked_centre(centre, name())),
      sampling_(filter, std::move(fill), name()) {
  checked_range(ranges.degrees, kAngles, name(), "degrees");
  checked_number(ranges.translation.first, {0, 1}, name(), "translate");
  checked_number(ranges.translation.second, {0, 1}, name(), "translate");
  checked_range(ranges.scale, {1e-6, 1e6}, name(), "scale");
  checked_range(ranges.shear_x, kAngles, name(), "shear");
  checked_range(ranges.shear_y, kAngles, name(), "shear");
}

Affine RandomAffine::draw(Size image, Key key) const {
  Random random(key);
  const auto shift = [&](double most) {
    return round_half_even(draw_float(random, {-most, most}));
  };
  Affine drawn = {.centre = centre_};
  drawn.angle = draw_float(random, ranges_.degrees);
  drawn.translation.first = shift(ranges_.translation.first * image.width);
  drawn.translation.second = shift(ranges_.translation.second * image.height);
  drawn.scale = draw_float(random, ranges_.scale);
  drawn.shear.first = draw_float(random, ranges_.shear_x);
  drawn.shear.second = draw_float(random, ranges_.shear_y);
  return drawn;
}

void RandomAffine::change(Canvas& canvas, Key key) const {
  affine(canvas, draw(canvas.size(), key), sampling_);
}

}  // namespace stoker

#pragma once

#include <array>
#include <optional>

#include "stoker/transform/checks.h"
#include "stoker/transform/transform.h"

namespace stoker {

class ColorJitter final : public ImageTransform {
 public:
  // Brightness, contrast, saturation and hue. One without a range is left out.
  using Ranges = std::array<std::optional<Range>, 4>;

  struct Parameters {
    std::array<int, 4> order;  // of places in Ranges
    std::array<std::optional<double>, 4> amounts;
  };

  explicit ColorJitter(const Ranges& ranges);

  Parameters draw(Key key) const;

 private:
  void change(Canvas& canvas, Key key) const override;

  Ranges ranges_;
};

class Grayscale final : public ImageTransform {
 public:
  // `channels` is 1 or 3.
  explicit Grayscale(int channels = 1);

 private:
  void change(Canvas& canvas, Key key) const override;

  int channels_;
};

// Keeps the number of channels.
class RandomGrayscale final : public ImageTransform {
 public:
  explicit RandomGrayscale(double p = 0.1);

  bool draw(Key key) const { return Random(key).chance(p_); }

 private:
  void change(Canvas& canvas, Key key) const override;

  double p_;
};

// Repeats a single channel three times.
class RGB final : public Transform {
 public:
  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;
};

class GaussianBlur final : public ImageTransform {
 public:
  // The kernel's sides are odd.
  explicit GaussianBlur(Size kernel, Range sigma = {0.1, 2.0});

  // The sigma that apply() uses.
  double draw(Key key) const;

 private:
  void change(Canvas& canvas, Key key) const override;

  Size kernel_;
  Range sigma_;
};

}  // namespace stoker

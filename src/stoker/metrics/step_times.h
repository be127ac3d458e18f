#pragma once

#include <array>

namespace stoker {

// The time between two batches of a training loop, or a sum of such times.
struct StepTime {
  double seconds = 0;
  // The parts of `seconds` that were spent waiting for other ranks and for other loaders, where
  // they are known.
  double peer_seconds = 0;
  double data_seconds = 0;
};

// A loop's steps, sorted by powers of two of their length.
class StepTimes {
 public:
  void add(const StepTime& step);
  StepTimes& operator+=(const StepTimes& more);

  double count() const;
  double seconds() const;
  // The median length of a step, to within a factor of two.
  double median() const;

  // The sum of all steps, in which each pause counts as a usual step. A pause is a rare step that
  // is far longer than a usual step and its wait for data together, such as validation or a
  // checkpoint. `wait_seconds` is the loop's total wait for data.
  StepTime without_pauses(double wait_seconds) const;

 private:
  struct Bin {
    void add(double steps, const StepTime& time);

    double count = 0;
    StepTime sum;
  };

  Bin sum_below(double seconds) const;

  std::array<Bin, 32> bins_;
};

}  // namespace stoker

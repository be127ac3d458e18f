#pragma once

#include <array>

namespace stoker {

// The time between two batches of a training loop, or a sum of such times.
struct StepTime {
  double seconds = 0;
  // Parts of it, where they are known: waiting for other ranks, and for other loaders.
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
  // To within a factor of two.
  double median() const;

  // Their sum, in which each pause counts as a usual step. Pauses are rare steps that are far
  // longer than the rest with their waits for data: validation, or a checkpoint.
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

#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace stoker::cli {

// A line on standard error that rewrites itself, and is gone after the destructor. It shows nothing
// unless standard error is a terminal. For one thread.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(std::string_view text);
  // With the rate and the time left, counted from the constructor. Cheap enough for every item.
  void show_count(std::string_view verb, uint64_t done, uint64_t total);
  // Call it before printing anything else.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  const bool on_terminal_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point next_count_ = start_;
  size_t width_ = 0;  // of what is shown
};

}  // namespace stoker::cli

#include "progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace stoker::cli {

ProgressLine::ProgressLine() : on_terminal_(::isatty(STDERR_FILENO) == 1) {}

ProgressLine::~ProgressLine() { clear(); }

void ProgressLine::show(std::string_view text) {
  if (!on_terminal_) return;
  width_ = std::max(width_, text.size());
  std::fputs(fmt::format("\r{:{}}", text, width_).c_str(), stderr);
}

void ProgressLine::show_count(std::string_view verb, uint64_t done, uint64_t total) {
  const Clock::time_point now = Clock::now();
  if (!on_terminal_ || total == 0 || now < next_count_) return;
  next_count_ = now + std::chrono::milliseconds(200);

  std::string text = fmt::format("{} {} of {} ({}%)", verb, done, total, 100 * done / total);
  const double seconds = std::chrono::duration<double>(now - start_).count();
  if (done > 0 && seconds >= 1) {
    const double rate = static_cast<double>(done) / seconds;
    const auto left = static_cast<uint64_t>(static_cast<double>(total - done) / rate);
    text += fmt::format(", {:.0f} a second, {}:{:02}:{:02} left", rate, left / 3600, left / 60 % 60,
                        left % 60);
  }
  show(text);
}

void ProgressLine::clear() {
  if (width_ > 0) std::fprintf(stderr, "\r%*s\r", static_cast<int>(width_), "");
  width_ = 0;
}

}  // namespace stoker::cli

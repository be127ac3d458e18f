#include "stoker/watch/verdict/phrases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cctype>
#include <csignal>
#include <vector>

#include "stoker/os/child.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

constexpr Millis kLately = 2s;
// In the order of c10d::ReduceOp::RedOpType.
constexpr std::array<std::string_view, 9> kReduceOps = {
    "SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM"};

}  // namespace

std::string describe(const Call& call) {
  std::vector<std::string> parts;
  if (call.elements >= 0) {
    parts.push_back(fmt::format("{} {}", call.elements, call.dtype));
  } else if (!call.dtype.empty()) {
    parts.push_back(call.dtype);
  }
  if (call.reduce_op >= 0) {
    parts.push_back(call.reduce_op < std::ssize(kReduceOps)
                        ? std::string(kReduceOps[call.reduce_op])
                        : fmt::format("op {}", call.reduce_op));
  }
  if (call.peer >= 0) {
    const char* role = call.kind == OpKind::kSend   ? "to rank"
                       : call.kind == OpKind::kRecv ? "from rank"
                                                    : "root";
    parts.push_back(fmt::format("{} {}", role, call.peer));
  } else if (call.kind == OpKind::kRecv) {
    parts.emplace_back("from any rank");
  }
  if (parts.empty()) return std::string(name_of(call.kind));
  return fmt::format("{}({})", name_of(call.kind), fmt::join(parts, ", "));
}

std::string describe_with_site(const Call& call) {
  std::string text = call.site.empty() ? describe(call) : describe(call) + " at " + call.site;
  if (!call.origin.through.empty()) text += fmt::format(" (in {})", call.origin.through);
  return text;
}

std::string describe(const Failure& failure) {
  if (!failure.exception.empty()) {
    return "raised " + failure.exception + (failure.site.empty() ? "" : " at " + failure.site);
  }
  if (failure.signal != 0) return "was killed by " + signal_name(failure.signal);
  if (failure.code) return fmt::format("exited with status {}", *failure.code);
  return "ended abruptly";
}

bool is_making_progress(const ProcessState& process) {
  return !process.activity.is_stopped && process.activity.idle_for < kLately;
}

std::string describe_progress(const ProcessState& process) {
  const Activity& activity = process.activity;
  if (activity.is_stopped) return "is stopped by a signal or a debugger";
  if (process.role == Role::kMember && process.quiet_for < kLately) {
    return "is making progress: it communicates with other ranks";
  }
  if (activity.unsaved_for < kLately) return "is making progress: it is writing";
  if (activity.silent_for < kLately) return "is making progress: it reads or writes";
  if (activity.idle_for < kLately) {
    return activity.holds_gil ? "is computing in one call that holds the GIL"
                              : "is making progress";
  }
  std::vector<std::string> details{"idle for " + describe(activity.idle_for)};
  if (activity.holds_gil) details.emplace_back("holding the GIL");
  if (!activity.kernel_wait.empty()) details.push_back("in the kernel's " + activity.kernel_wait);
  return fmt::format("is making no progress: {}", fmt::join(details, ", "));
}

std::string describe(Millis span) {
  if (span < 2min)
    return fmt::format("{} s", std::chrono::round<std::chrono::seconds>(span).count());
  return fmt::format("{} min", span / 1min);
}

std::string ranks_that(std::span<const int32_t> ranks, std::string_view one,
                       std::string_view many) {
  return fmt::format("{} {}", name_ranks(ranks), ranks.size() == 1 ? one : many);
}

std::string capitalized(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

bool is_library_frame(std::string_view frame) {
  return frame.starts_with("<frozen") || frame.find("-packages/") != std::string_view::npos ||
         frame.find("/lib/python3") != std::string_view::npos ||
         frame.find("stoker/_job/watch/") != std::string_view::npos;
}

}  // namespace stoker::watch

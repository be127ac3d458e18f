// What `stoker check` and its agent on each host say over the agent's standard input and output:
// lines of JSON behind a mark, which tells them from whatever a login script prints.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/check/measurements.h"
#include "stoker/check/probes.h"

namespace stoker::check {

constexpr int kProtocol = 1;

// The agent answers each order with all that it knows, and also speaks first.
struct Order {
  enum class Step { kFindVersions, kListen, kProbe };

  Step step = Step::kFindVersions;
  double seconds = 0;  // that the step may take

  std::string python{};
  bool may_fall_back = false;  // to the host's own Python, if `python` has no torch there

  std::string ticket{};
  bool on_loopback = false;  // all hosts are one machine

  std::vector<Target> targets{};
};

struct AgentState {
  // Of another protocol only the version of Stoker is read.
  int protocol = kProtocol;
  HostFacts facts;
  bool has_versions = false;
  uint16_t port = 0;  // once it listens
  bool has_probed = false;
};

// With the newline.
std::string to_line(const Order& order);
std::string to_line(const AgentState& state);

// These return none for a line that to_line() did not write.
std::optional<Order> read_order(std::string_view line);
std::optional<AgentState> read_state(std::string_view line);

// Reads lines from a descriptor, which it does not own. It never blocks.
class LineReader {
 public:
  explicit LineReader(int descriptor) : descriptor_(descriptor) {}

  // The lines that have come since the last call. The start of an overlong line is lost.
  std::vector<std::string> read();
  bool at_end() const { return descriptor_ < 0; }
  pollfd interest() const { return {descriptor_, POLLIN, 0}; }

 private:
  int descriptor_;
  std::string pending_;
};

}  // namespace stoker::check

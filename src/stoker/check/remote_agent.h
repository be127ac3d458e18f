#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "stoker/check/protocol.h"
#include "stoker/os/child.h"

namespace stoker::check {

struct AgentLaunch {
  std::string executable;        // this one's whole path
  std::vector<std::string> rsh;  // empty for plain ssh
  std::chrono::seconds login_limit{};
  std::chrono::seconds life_limit{};
};

// The agent on one host, as `stoker check` sees it. No call blocks. SIGPIPE must be ignored.
class RemoteAgent {
 public:
  // Starts the agent. If `is_here`, it is started without a login, as mpirun does. Throws IoError
  // if the command cannot be started.
  RemoteAgent(const HostEntry& host, bool is_here, const AgentLaunch& launch);

  void send(const Order& order) { unsent_ += to_line(order); }
  void advance();
  void add_interests(std::vector<pollfd>& interests) const;
  // Closes the agent's input, which tells it to end.
  void hang_up() { input_.writer = {}; }
  // Stops waiting for it: the measurement will say that it failed.
  void give_up() { is_given_up_ = true; }

  // It has ended, has been given up on, or speaks another protocol.
  bool is_out() const;
  // The latest state that the agent has sent. Null before the first, and once is_out().
  const AgentState* state() const;
  HostMeasurement measurement();

 private:
  void read_output();

  HostMeasurement measurement_;
  Pipe input_ = Pipe::open();
  Pipe output_ = Pipe::open();
  Pipe errors_ = Pipe::open();
  LineReader output_lines_{output_.reader.number()};
  LineReader error_lines_{errors_.reader.number()};
  Child child_;
  std::string unsent_;
  std::vector<std::string> last_errors_;
  std::optional<AgentState> state_;
  bool has_logged_in_;
  bool lacks_stoker_ = false;
  bool has_ended_ = false;
  bool is_given_up_ = false;
};

}  // namespace stoker::check

#include "stoker/check/remote_agent.h"

#include <fmt/format.h>

#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker::check {
namespace {

constexpr std::string_view kLoggedIn = "stoker-check-logged-in";
constexpr std::string_view kMissing = "stoker-check-missing";

std::vector<std::string> agent_command(const std::string& program, const AgentLaunch& launch) {
  return {program, "check", "--agent", "--timeout", std::to_string(launch.life_limit.count())};
}

// The command that starts the agent on a host other than this one.
std::vector<std::string> login_command(const HostEntry& host, const AgentLaunch& launch) {
  std::vector<std::string> command = launch.rsh;
  if (command.empty()) command.emplace_back("ssh");
  if (command[0] == "ssh" || command[0].ends_with("/ssh")) {
    // ssh keeps an option's first value: only the time limit is the user's to change.
    command.insert(command.begin() + 1, {"-o", "BatchMode=yes"});
    command.insert(
        command.end(),
        {"-o", fmt::format("ConnectTimeout={}", launch.login_limit.count()), "-T", "-x"});
  }
  if (host.ssh_port != 0) command.insert(command.end(), {"-p", std::to_string(host.ssh_port)});
  command.push_back(host.login());
  // One line in single quotes, which any login shell hands to sh as it is. A login's PATH seldom
  // holds a virtual environment, so this executable's path is the second choice.
  const std::string script = fmt::format(
      R"(echo {}; for s in stoker "$0"; do command -v "$s" >/dev/null && exec {}; done; echo {})",
      kLoggedIn, joined(agent_command("\"$s\"", launch), " "), kMissing);
  command.push_back(fmt::format("sh -c '{}' {}", script, shell_word(launch.executable)));
  return command;
}

}  // namespace

RemoteAgent::RemoteAgent(const HostEntry& host, bool is_here, const AgentLaunch& launch)
    : measurement_{.entry = host, .is_here = is_here},
      child_({.command =
                  is_here ? agent_command(launch.executable, launch) : login_command(host, launch),
              .environment = {{"SSH_ASKPASS_REQUIRE", "never"},
                              {"SSH_ASKPASS", std::nullopt},
                              {"DISPLAY", std::nullopt}},
              .descriptors = {{0, input_.reader.number()},
                              {1, output_.writer.number()},
                              {2, errors_.writer.number()}},
              .group = ChildOptions::Group::kOwnSession}),
      has_logged_in_(is_here) {
  input_.reader = {};
  output_.writer = {};
  errors_.writer = {};
  make_nonblocking(input_.writer);
}

void RemoteAgent::read_output() {
  for (const std::string& line : output_lines_.read()) {
    if (line.ends_with(kLoggedIn)) has_logged_in_ = true;
    if (line.ends_with(kMissing)) lacks_stoker_ = true;
    if (std::optional<AgentState> state = read_state(line)) state_ = std::move(state);
  }
  for (const std::string& line : error_lines_.read()) {
    if (line.empty()) continue;
    if (last_errors_.size() == 2) last_errors_.erase(last_errors_.begin());
    last_errors_.push_back(printable(line.substr(0, 200)));
  }
}

void RemoteAgent::advance() {
  if (is_out()) return;
  if (!unsent_.empty() && input_.writer) {
    const ssize_t count = write(input_.writer.number(), unsent_.data(), unsent_.size());
    if (count > 0) unsent_.erase(0, static_cast<size_t>(count));
    if (count < 0 && errno == EPIPE) hang_up();
  }
  read_output();
  // The end of the agent's stderr is not awaited: an ssh that shares its connection keeps it open.
  if (output_lines_.at_end() && child_.status()) {
    read_output();
    has_ended_ = true;
  }
}

void RemoteAgent::add_interests(std::vector<pollfd>& interests) const {
  if (is_out()) return;
  interests.push_back(output_lines_.at_end() ? child_.interest() : output_lines_.interest());
  interests.push_back(error_lines_.interest());
  if (!unsent_.empty()) interests.push_back({input_.writer.number(), POLLOUT, 0});
}

bool RemoteAgent::is_out() const {
  return has_ended_ || is_given_up_ || (state_ && state_->protocol != kProtocol);
}

const AgentState* RemoteAgent::state() const { return state_ && !is_out() ? &*state_ : nullptr; }

HostMeasurement RemoteAgent::measurement() {
  HostMeasurement result = measurement_;
  if (state_) result.facts = state_->facts;
  if (state() != nullptr) {
    result.contact = Contact::kAnswered;
    return result;
  }
  if (state_) {
    result.contact = state_->protocol == kProtocol ? Contact::kLost : Contact::kOtherStoker;
  } else if (lacks_stoker_) {
    result.contact = Contact::kNoStoker;
  } else if (has_logged_in_) {
    result.contact = has_ended_ ? Contact::kOtherStoker : Contact::kLost;
  }
  result.failure = joined(last_errors_, " ");
  if (!has_ended_) {
    result.failure = fmt::format("no answer in time{}{}",
                                 last_errors_.empty() ? "" : ", after: ", result.failure);
  } else if (last_errors_.empty()) {
    result.failure = "it " + child_.status()->describe();
  }
  return result;
}

}  // namespace stoker::check

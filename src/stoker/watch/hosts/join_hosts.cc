#include "stoker/watch/hosts/join_hosts.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/environment.h"
#include "stoker/os/executable.h"
#include "stoker/os/launcher.h"
#include "stoker/os/user_key.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"
#include "stoker/watch/hosts/coordinator.h"
#include "stoker/watch/hosts/member.h"
#include "stoker/watch/hosts/remote_ranks.h"
#include "stoker/watch/supervisor/job_start.h"

namespace stoker::watch::hosts {
namespace {

// From a supervisor around a launcher to those that it has started on other hosts: the secret, the
// port, the addresses, the features and the changes to the environment, as a shell's words. It goes
// in the environment, which `ps` does not show.
std::vector<std::string> invitation_names() { return names_passed_on("STOKER_INVITATION"); }

std::string write_invitation(const RunOptions& options, const std::string& secret, uint16_t port,
                             const std::vector<std::string>& hosts) {
  std::vector<std::string> words = {secret, std::to_string(port), joined(hosts, ","),
                                    joined(options.features, ",")};
  for (const auto& [name, value] : options.environment) {
    words.push_back(value ? name + '=' + *value : name);
  }
  std::ranges::transform(words, words.begin(), shell_word);
  return joined(words, " ");
}

std::optional<Meeting> accept_invitation(const std::string& invitation, RunOptions& options) {
  const std::vector<std::string> words = split_command(invitation);
  if (words.size() < 4) return std::nullopt;
  const std::optional<Endpoint> port = read_endpoint("host:" + words[1]);
  const std::vector<std::string_view> hosts = split_at_any(words[2], ",");
  if (!port || hosts.empty()) return std::nullopt;
  for (const std::string_view feature : split_at_any(words[3], ",")) {
    add_once(options.features, std::string(feature));
  }
  for (const std::string& change : std::span(words).subspan(4)) {
    const size_t equals = change.find('=');
    options.environment.insert_or_assign(
        change.substr(0, equals),
        equals == std::string::npos ? std::nullopt : std::optional(change.substr(equals + 1)));
  }
  for (const std::string& name : invitation_names()) options.environment[name] = std::nullopt;
  // A launch of this place's next program comes to the same coordinator, and is welcome.
  return Meeting{{hosts.begin(), hosts.end()},
                 port->port,
                 meeting_key(words[0], ""),
                 false,
                 to_hex(secret_random_bytes())};
}

std::vector<std::string> own_addresses() {
  std::vector<std::string> addresses;
  for (const Interface& own : list_interfaces()) {
    if (own.is_loopback || (own.address.is_v6 && own.address.is_link_local())) continue;
    addresses.push_back(own.address.text());
  }
  if (addresses.empty()) addresses.push_back(IpAddress::loopback().text());
  return addresses;
}

void invite_other_hosts(RunOptions& options, const std::optional<Endpoint>& given) {
  const std::string secret = to_hex(secret_random_bytes());
  const Meeting meeting{given ? std::vector{given->host} : own_addresses()};
  const auto listener =
      std::make_shared<Listener>(meeting.loopback(), given ? given->port : uint16_t{0});
  options.command =
      with_supervisors(options.command, executable_path(), host_name(), options.limits);
  const std::string invitation = write_invitation(options, secret, listener->port(), meeting.hosts);
  for (const std::string& name : invitation_names()) options.environment[name] = invitation;
  options.link_hosts = [listener, key = meeting_key(secret, "")] {
    allow_many_descriptors();
    return std::make_unique<Coordinator>(std::move(*listener), key, false);
  };
}

}  // namespace

void join_hosts(RunOptions& options, std::string_view coordinator) {
  MeetingPlan plan = plan_meeting(options.command, own_variable, coordinator,
                                  [] { return to_hex(key_in_file(user_key_path("hosts-key"))); });
  // The inner one sees the ranks, so it is the one to meet the other hosts.
  if (has_own_supervisor(options.command) && program_places(options.command).empty()) return;
  std::string invitation;
  for (const std::string& name : invitation_names()) {
    if (invitation.empty()) invitation = own_variable(name);
  }
  if (auto meeting = accept_invitation(invitation, options)) {
    plan = {std::move(meeting)};
  } else if (reaches_other_hosts(options.command, own_variable)) {
    plan = {.why_alone = fmt::format("Stoker cannot put itself before the launcher's program. "
                                     "Write it there: `{} ... stoker run -- python ...`.",
                                     printable(options.command.front()))};
    try {
      if (!program_places(options.command).empty()) {
        return invite_other_hosts(options, read_endpoint(coordinator));
      }
    } catch (const IoError& error) {
      plan.why_alone = error.what();
    }
  }
  if (!plan.meeting && plan.why_alone.empty()) return;
  const Say say = [user = RunOptions{.say = options.say}](std::string_view text) {
    user.tell(text);
  };
  options.link_hosts = [plan, say]() -> std::unique_ptr<Link> {
    if (plan.meeting) return std::make_unique<Member>(*plan.meeting, say);
    say(fmt::format("stoker: {} is watched alone: {}\n", printable(host_name()), plan.why_alone));
    return nullptr;
  };
}

}  // namespace stoker::watch::hosts

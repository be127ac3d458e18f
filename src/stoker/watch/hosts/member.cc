#include "stoker/watch/hosts/member.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/text/text.h"
#include "stoker/watch/hosts/coordinator.h"

namespace stoker::watch::hosts {
namespace {

using namespace std::chrono_literals;

// Short enough to cross a network whose MTUs disagree, which is then named as the cause.
constexpr int kLinkMtu = 1280;
constexpr auto kSaysAloneAfter = 20s;

}  // namespace

Member::Member(Meeting meeting, Say say)
    : meeting_(std::move(meeting)),
      say_(std::move(say)),
      id_(load<uint64_t>(secret_random_bytes().data())) {
  for (const std::string& host : meeting_.hosts) lookups_.emplace_back(host);
}

// Of several supervisors on the coordinator's host, the one that gets the port coordinates.
bool Member::try_to_coordinate() {
  if (has_tried_to_coordinate_) return false;
  if (!meeting_.is_here.has_value() && !lookups_.front().result()) return false;
  has_tried_to_coordinate_ = true;
  const auto is_own = [](const IpAddress& address) {
    return address.is_loopback() || names_this_host(address.text());
  };
  if (!(meeting_.is_here ? *meeting_.is_here
                         : std::ranges::any_of(*lookups_.front().result(), is_own))) {
    return false;
  }
  try {
    as_coordinator_ = std::make_unique<Coordinator>(Listener(meeting_.loopback(), meeting_.port),
                                                    meeting_.key, true);
  } catch (const IoError& error) {
    if (error.error_number() != EADDRINUSE) throw;
    return false;
  }
  allow_many_descriptors();
  return true;
}

void Member::call() {
  called_at_ = Clock::now();
  for (size_t i = 0; i < lookups_.size(); ++i) {
    const auto addresses = lookups_[i].result();
    if (!addresses) continue;
    // A container's name resolves only once it has started.
    if (addresses->empty() && called_at_ > heard_at_ + kSilence) {
      heard_at_ = called_at_;
      lookups_[i] = NameLookup(meeting_.hosts[i]);
    }
    for (const IpAddress& address : *addresses) {
      attempts_.push_back({SealedConnection(Connection(address, meeting_.port, kLinkMtu),
                                            meeting_.key, SealedConnection::Side::kCaller)});
    }
  }
}

bool Member::take_tick(std::string_view body) {
  const uint64_t id = take_number(body);
  if (coordinator_id_.value_or(id) != id) return false;
  coordinator_id_ = id;
  latest_tick_ = take_number(body);
  heard_at_ = Clock::now();
  return true;
}

void Member::advance_attempts() {
  attempts_.remove_if([&](Attempt& attempt) {
    const std::optional<Message> answer = attempt.connection.receive();
    if (answer && !connection_ && answer->kind == kTick && take_tick(answer->body)) {
      connection_ = std::move(attempt.connection);
    }
    if (answer) return true;
    return attempt.connection.has_ended() || Clock::now() > called_at_ + kSilence;
  });
  if (connection_) attempts_.clear();
  // One at a time: several addresses may lead to the coordinator, which keeps only the last hello.
  if (std::ranges::any_of(attempts_, &Attempt::has_said_hello)) return;
  const auto greeted =
      std::ranges::find_if(attempts_, [](const Attempt& one) { return one.connection.can_send(); });
  if (greeted == attempts_.end()) return;
  greeted->has_said_hello = true;
  greeted->connection.send(kHello, number_field(id_) + meeting_.place);
}

void Member::listen() {
  while (const std::optional<Message> message = connection_->receive()) {
    if (message->kind == kTick) take_tick(message->body);
    if (message->kind == kOrder) orders_.push_back(decode_order(as_bytes(message->body)));
    has_receipt_ = has_receipt_ || message->kind == kReceipt;
    if (message->kind == kFarewell) {
      connection_.reset();
      is_dismissed_ = has_sent_last_;
      return;
    }
  }
  if (!connection_->has_ended() && Clock::now() < heard_at_ + kSilence) return;
  connection_.reset();
  is_dismissed_ = has_sent_last_;
  if (!is_dismissed_ && !std::exchange(has_said_alone_, true)) {
    say_(fmt::format("stoker: {} has lost the coordinator, and is watched alone for now.\n",
                     printable(host_name())));
  }
}

void Member::step() {
  if (as_coordinator_ || try_to_coordinate()) return as_coordinator_->step();
  if (is_dismissed_) return;
  if (!connection_) {
    const Clock::time_point now = Clock::now();
    const bool is_early = now < started_at_ + kSilence;
    if (attempts_.empty() && now > called_at_ + (is_early ? 250ms : 1s)) call();
    advance_attempts();
    if (!coordinator_id_ && now > started_at_ + kSaysAloneAfter &&
        !std::exchange(has_said_alone_, true)) {
      say_(fmt::format(
          "stoker: {} is watched alone for now: no coordinator with this job's secret answers at "
          "{}, port {}. Is `stoker run` there too? `stoker check` tests the network.{}\n",
          printable(host_name()), printable(meeting_.hosts.front()), meeting_.port,
          meeting_.how_to_share.empty()
              ? ""
              : fmt::format(" If the hosts share no home folder, {}.", meeting_.how_to_share)));
    }
  }
  if (connection_) listen();
}

void Member::publish(const Snapshot& snapshot, bool is_last) {
  if (!connection_ || (!is_last && !connection_->is_flushed())) return;
  has_sent_last_ = is_last;
  connection_->send(is_last ? kLastSnapshot : kSnapshot,
                    number_field(latest_tick_) + std::string(as_text(encode(snapshot).view())));
}

void Member::gather(Snapshot& into) {
  if (as_coordinator_) as_coordinator_->gather(into);
}

void Member::send(const Order& order) {
  if (as_coordinator_) as_coordinator_->send(order);
}

bool Member::is_needed() const {
  if (as_coordinator_) return as_coordinator_->is_needed();
  if (connection_) return has_sent_last_ && !has_receipt_;
  return !coordinator_id_ && Clock::now() < started_at_ + kFirstMeeting;
}

}  // namespace stoker::watch::hosts

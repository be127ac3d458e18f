#include "stoker/watch/supervisor/host_link.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/hash.h"
#include "stoker/base/version.h"
#include "stoker/os/process.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

// A hello's tag is the rank, and a snapshot's whether it is the last.
enum HostFrame : uint32_t { kHostHello, kHostSnapshot, kHostOrder, kHostRefusal };

// A launcher starts all of a host's ranks within this time.
constexpr auto kStartSpread = 3s;

}  // namespace

HostLink::HostLink(const std::string& launch, int32_t rank, int expected)
    : name_(fmt::format("hub-{:016x}", hash64(as_bytes(launch + std::string(version()))))),
      rank_(rank),
      expected_(expected) {
  // The winner of the name may not be listening yet.
  for (int tries = 0; tries < 50 && !listener_ && !hub_; ++tries) {
    if (tries > 0) wait_for_events({}, 10ms);
    find_hub();
  }
}

void HostLink::find_hub() {
  listener_ = LocalListener::open(name_);
  if (listener_) {
    ranks_ = {static_cast<uint64_t>(rank_)};
  } else if (std::optional<LocalPeer> hub = connect_local(name_)) {
    hub_.emplace(std::move(hub->socket));
    hub_->send(kHostHello, rank_);
  }
}

void HostLink::step() {
  if (!listener_ && !hub_ && Clock::now() >= next_try_) find_hub();
  if (hub_) {
    is_flushed_ = hub_->flush();
    bool is_refused = false;
    while (std::optional<Frame> frame = hub_->receive()) {
      if (frame->kind == kHostOrder) orders_.push_back(decode_order(frame->body.view()));
      is_refused = is_refused || frame->kind == kHostRefusal;
    }
    if (is_refused) next_try_ = Clock::now() + 1s;
    if (is_refused || hub_->at_end()) hub_.reset();
  }
  if (!listener_) return;
  while (std::optional<LocalPeer> peer = listener_->accept()) {
    members_.push_back({Channel(std::move(peer->socket))});
  }
  for (Member& member : members_) hear(member);
  members_.remove_if([](const Member& member) { return !member.channel && !member.is_admitted; });
}

// A rank's second supervisor belongs to the launch's next program. It must not keep this hub, and
// with it the hub's own next program, waiting.
void HostLink::hear(Member& member) {
  if (!member.channel) return;
  member.channel->flush();
  std::optional<Frame> latest;
  while (std::optional<Frame> frame = member.channel->receive()) {
    if (frame->kind == kHostHello) {
      member.is_admitted = ranks_.insert(frame->tag).second;
      if (!member.is_admitted) member.channel->send(kHostRefusal, 0);
    } else if (frame->kind == kHostSnapshot && member.is_admitted) {
      latest = std::move(frame);
    }
  }
  if (latest) {
    member.snapshot = decode_snapshot(latest->body.view());
    member.heard_at = Clock::now();
    member.is_done = latest->tag != 0;
  }
  if (member.channel->at_end()) member.channel.reset();
}

void HostLink::publish(const Snapshot& snapshot, bool is_last) {
  if (!hub_ || (!is_last && !hub_->flush())) return;
  hub_->send(kHostSnapshot, is_last ? 1 : 0, encode(snapshot).view());
  is_flushed_ = hub_->flush();
}

void HostLink::gather(Snapshot& into) {
  for (const Member& member : members_) {
    into.merge(member.snapshot, std::chrono::duration_cast<Millis>(Clock::now() - member.heard_at));
  }
}

void HostLink::send(const Order& order) {
  const Bytes bytes = encode(order);
  for (Member& member : members_) {
    if (member.channel && member.is_admitted) member.channel->send(kHostOrder, 0, bytes.view());
  }
}

bool HostLink::is_needed() const {
  if (!listener_) return hub_ && !is_flushed_;
  return (std::ssize(ranks_) < expected_ && Clock::now() < started_at_ + kStartSpread) ||
         std::ranges::any_of(members_, [](const Member& member) {
           return member.channel && member.is_admitted && !member.is_done;
         });
}

}  // namespace stoker::watch

#include "stoker/watch/hosts/coordinator.h"

#include <algorithm>

#include "stoker/os/process.h"
#include "stoker/watch/hosts/messages.h"

namespace stoker::watch::hosts {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostStrangers = 512;
constexpr auto kTickPeriod = 500ms;
// A host whose ranks have not begun may be running the next job, which waits for this host's.
constexpr auto kWaitsForBeginners = 60s;

}  // namespace

Coordinator::Coordinator(Listener listener, const Digest& key, bool expects_callers)
    : listener_(std::move(listener)),
      key_(key),
      id_(load<uint64_t>(secret_random_bytes().data())),
      expects_callers_(expects_callers) {}

Coordinator::~Coordinator() {
  try {
    for (Peer& peer : peers_) {
      if (peer.connection) peer.connection->send(kFarewell);
    }
    // Closing on unread bytes would discard what is still on its way, so they hang up first.
    const Clock::time_point deadline = Clock::now() + 1s;
    while (Clock::now() < deadline) {
      std::vector<pollfd> interests;
      for (Peer& peer : peers_) {
        if (!peer.connection || Clock::now() > peer.seen_at + kSilence) continue;
        peer.connection->receive();
        if (!peer.connection->has_ended()) interests.push_back(peer.connection->interest());
      }
      if (interests.empty()) break;
      wait_for_events(interests, deadline - Clock::now());
    }
  } catch (const std::exception&) {
    peers_.clear();
  }
}

void Coordinator::step() {
  meet_strangers();
  const bool is_time = Clock::now() >= next_tick_;
  if (is_time) next_tick_ = Clock::now() + kTickPeriod;
  for (Peer& peer : peers_) {
    if (!peer.connection) continue;
    try {
      hear(peer);
    } catch (const DataError&) {
      peer.connection.reset();
      continue;
    }
    if (peer.connection->has_ended() ||
        peer.connection->unsent() > SealedConnection::kLongestBody) {
      peer.connection.reset();
    } else if (is_time && peer.connection->is_flushed()) {
      tick(peer);
    }
  }
}

void Coordinator::meet_strangers() {
  for (size_t count = 0; count < kMostStrangers / 4; ++count) {
    std::optional<Connection> connection = listener_.accept();
    if (!connection) break;
    if (strangers_.size() == kMostStrangers) strangers_.pop_front();
    strangers_.push_back(
        {SealedConnection(std::move(*connection), key_, SealedConnection::Side::kAnswerer),
         Clock::now()});
  }
  strangers_.remove_if([&](Stranger& stranger) {
    const std::optional<Message> first = stranger.connection.receive();
    if (!first)
      return stranger.connection.has_ended() || Clock::now() > stranger.came_at + kSilence;
    if (first->kind == kHello && first->body.size() >= sizeof(uint64_t)) {
      admit(std::move(stranger.connection), first->body);
    }
    return true;
  });
}

void Coordinator::admit(SealedConnection connection, std::string_view hello) {
  const uint64_t id = take_number(hello);
  auto peer = std::ranges::find(peers_, id, &Peer::id);
  if (peer == peers_.end()) {
    // A script's next job has begun there, and this one is still ending here.
    const auto precedes = [&](const Peer& other) { return other.is_done && other.place == hello; };
    if (std::ranges::any_of(peers_, precedes)) return;
    peer = peers_.insert(peers_.end(), {id, std::string(hello)});
  }
  peer->connection = std::move(connection);
  tick(*peer);
}

void Coordinator::tick(Peer& peer) const {
  const auto time = std::chrono::duration_cast<Millis>(Clock::now() - started_at_);
  peer.connection->send(kTick,
                        number_field(id_) + number_field(static_cast<uint64_t>(time.count())));
}

void Coordinator::hear(Peer& peer) {
  std::optional<Message> latest;
  for (int count = 0; count < 64; ++count) {
    std::optional<Message> message = peer.connection->receive();
    if (!message) break;
    if (message->kind == kSnapshot || message->kind == kLastSnapshot) latest = std::move(message);
  }
  if (!latest) return;
  std::string_view body = latest->body;
  const Millis ticked(std::min<uint64_t>(take_number(body), uint64_t{1} << 40));
  peer.snapshot = decode_snapshot(as_bytes(body));
  // A snapshot that the network has held up must not pass for a fresh one.
  peer.seen_at = std::min(Clock::now(), started_at_ + ticked + 3 * kTickPeriod);
  if (std::ranges::any_of(peer.snapshot.processes, [](const ProcessState& process) {
        return process.role >= Role::kMember && process.life != Life::kEnded;
      })) {
    peer.engaged_at = Clock::now();
  }
  peer.is_done = latest->kind == kLastSnapshot;
  if (peer.is_done) peer.connection->send(kReceipt);
}

void Coordinator::gather(Snapshot& into) {
  for (const Peer& peer : peers_) {
    into.merge(peer.snapshot, std::chrono::duration_cast<Millis>(Clock::now() - peer.seen_at));
  }
}

void Coordinator::send(const Order& order) {
  const Bytes bytes = encode(order);
  for (Peer& peer : peers_) {
    if (peer.connection) peer.connection->send(kOrder, as_text(bytes.view()));
  }
}

bool Coordinator::is_needed() const {
  const Clock::time_point now = Clock::now();
  if (expects_callers_ && peers_.empty()) return now < started_at_ + kFirstMeeting;
  return std::ranges::any_of(peers_, [&](const Peer& peer) {
    return peer.connection && !peer.is_done && now < peer.seen_at + kSilence &&
           now < peer.engaged_at + kWaitsForBeginners;
  });
}

}  // namespace stoker::watch::hosts

#pragma once

#include <list>
#include <optional>
#include <string>

#include "stoker/base/clock.h"
#include "stoker/watch/hosts/sealed_connection.h"
#include "stoker/watch/rank/link.h"

namespace stoker::watch::hosts {

// The link on the host where the supervisors meet, which judges the whole job.
class Coordinator : public Link {
 public:
  // With `expects_callers`, it waits for the other hosts' first call even if this host's command
  // ends at once.
  Coordinator(Listener listener, const Digest& key, bool expects_callers);
  // Takes up to a second to deliver the last orders.
  ~Coordinator() override;

  void step() override;
  bool is_hub() const override { return true; }
  void publish(const Snapshot& /*snapshot*/, bool /*is_last*/) override {}
  std::vector<Order> take_orders() override { return {}; }
  void gather(Snapshot& into) override;
  void send(const Order& order) override;
  bool is_needed() const override;

 private:
  struct Stranger {
    SealedConnection connection;
    Clock::time_point came_at;
  };
  struct Peer {
    uint64_t id = 0;
    std::string place;
    std::optional<SealedConnection> connection{};
    Snapshot snapshot{};
    Clock::time_point seen_at = Clock::now();
    // When the peer last had a rank past init_process_group, or else when it connected.
    Clock::time_point engaged_at = Clock::now();
    bool is_done = false;
  };

  void meet_strangers();
  void admit(SealedConnection connection, std::string_view hello);
  void hear(Peer& peer);
  void tick(Peer& peer) const;

  Listener listener_;
  const Digest key_;
  const uint64_t id_;
  const bool expects_callers_;
  const Clock::time_point started_at_ = Clock::now();
  Clock::time_point next_tick_ = started_at_;
  std::list<Stranger> strangers_;
  std::list<Peer> peers_;
};

}  // namespace stoker::watch::hosts

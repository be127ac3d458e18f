#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "stoker/base/clock.h"
#include "stoker/watch/hosts/meeting.h"
#include "stoker/watch/hosts/messages.h"
#include "stoker/watch/hosts/sealed_connection.h"
#include "stoker/watch/rank/link.h"

namespace stoker::watch::hosts {

// The link on every host but the coordinator's. While it has no coordinator it keeps calling, and
// its host is judged alone. If the meeting's name turns out to be this host's, it coordinates.
class Member : public Link {
 public:
  Member(Meeting meeting, Say say);

  void step() override;
  bool is_hub() const override { return !connection_ && !is_dismissed_; }
  void publish(const Snapshot& snapshot, bool is_last) override;
  std::vector<Order> take_orders() override { return std::exchange(orders_, {}); }
  void gather(Snapshot& into) override;
  void send(const Order& order) override;
  bool is_needed() const override;

 private:
  struct Attempt {
    SealedConnection connection;
    bool has_said_hello = false;
  };

  bool try_to_coordinate();
  void call();
  void advance_attempts();
  void listen();
  // False if it comes from another coordinator than the first.
  bool take_tick(std::string_view body);

  const Meeting meeting_;
  const Say say_;
  const uint64_t id_;
  const Clock::time_point started_at_ = Clock::now();
  std::unique_ptr<Link> as_coordinator_;
  bool has_tried_to_coordinate_ = false;

  std::vector<NameLookup> lookups_;
  std::list<Attempt> attempts_;
  Clock::time_point called_at_{};
  std::optional<SealedConnection> connection_;
  std::optional<uint64_t> coordinator_id_;
  uint64_t latest_tick_ = 0;
  Clock::time_point heard_at_{};
  std::vector<Order> orders_;
  bool has_sent_last_ = false;
  bool has_receipt_ = false;
  bool is_dismissed_ = false;
  bool has_said_alone_ = false;
};

}  // namespace stoker::watch::hosts

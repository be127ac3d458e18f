#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "stoker/base/clock.h"
#include "stoker/net/channel.h"
#include "stoker/net/local_socket.h"
#include "stoker/watch/rank/link.h"

namespace stoker::watch {

// Links the supervisors that one launcher has started on this host. The first to listen under the
// launch's name is the hub. If the hub is lost, another takes its place.
class HostLink : public Link {
 public:
  // `expected` counts the host's supervisors, with this one. Throws IoError.
  HostLink(const std::string& launch, int32_t rank, int expected);

  // Whether this supervisor listens for the others. Unlike is_hub(), it is false for a supervisor
  // that is alone because the hub has refused it.
  bool leads() const { return listener_ != nullptr; }

  void step() override;
  bool is_hub() const override { return !hub_; }
  void publish(const Snapshot& snapshot, bool is_last) override;
  std::vector<Order> take_orders() override { return std::exchange(orders_, {}); }
  void gather(Snapshot& into) override;
  void send(const Order& order) override;
  bool is_needed() const override;

 private:
  struct Member {
    std::optional<Channel> channel;
    bool is_admitted = false;
    bool is_done = false;
    Snapshot snapshot{};
    Clock::time_point heard_at{};
  };

  void find_hub();
  void hear(Member& member);

  const std::string name_;
  const int32_t rank_;
  const int expected_;
  const Clock::time_point started_at_ = Clock::now();
  Clock::time_point next_try_{};

  std::unique_ptr<LocalListener> listener_;
  std::list<Member> members_;
  std::set<uint64_t> ranks_;

  std::optional<Channel> hub_;
  bool is_flushed_ = true;
  std::vector<Order> orders_;
};

}  // namespace stoker::watch

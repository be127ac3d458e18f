#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "stoker/watch/supervisor/host_link.h"
#include "stoker/watch/supervisor/supervisor.h"

namespace stoker::watch {

// One supervisor's place in the tree of link.h: its link to the others of its host, and if it leads
// those, to the other hosts. A link that throws is dropped, and the user is told. For one thread.
class Links {
 public:
  struct Incoming {
    Order order;
    bool is_from_other_host = false;  // from another host
  };

  // `options` must outlive it.
  explicit Links(const RunOptions& options);

  // Whether this supervisor is the root.
  bool judges() const;
  // Sends and receives what it can, and returns the orders that have come from nearer the root.
  std::vector<Incoming> step();
  // Sends and receives what it can, and leaves the orders for step().
  void flush();

  // Adds the snapshots of the supervisors below this one to `own`.
  Snapshot gather(Snapshot own);
  void publish(const Snapshot& snapshot, bool is_last);
  // Sends an order to the supervisors below this one.
  void send(const Order& order);

  // Whether supervisors below still run.
  bool is_needed_below() { return is_needed_as(true); }
  // Whether the last snapshot is still on its way up.
  bool is_sending() { return is_needed_as(false); }
  void drop();

 private:
  template <class SomeLink>
  void guard(std::unique_ptr<SomeLink>& link, const std::function<void()>& work);
  bool is_needed_as(bool hub);
  void on_each(const std::function<void(Link&)>& work);

  const RunOptions& options_;
  std::unique_ptr<HostLink> host_;
  std::unique_ptr<Link> hosts_;
  bool has_linked_hosts_ = false;
};

}  // namespace stoker::watch

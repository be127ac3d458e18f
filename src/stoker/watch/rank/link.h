// The supervisors of one job form a tree. Snapshots flow to its root, which alone judges, and the
// root's orders flow back. The supervisors of one host are linked first. The one that gathers their
// snapshots, called the hub, is then linked to the other hosts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

struct Order {
  enum class Kind : uint8_t {
    kStacks,   // ask the targets for their stacks
    kReport,   // keep this as the job's report
    kRelease,  // make the targets, whose scripts are over, exit
    kEnd,      // end the targets
    kAbort,    // end everything, launchers too
  };

  Kind kind = Kind::kReport;
  std::vector<ProcessId> targets{};
  // The targets are about to be ended, so it does no harm to interrupt them.
  bool is_final = false;
  std::string verdict{};
  std::string message{};
  std::string json{};
};

// One supervisor's connection to others in the tree. No call may block. If one throws, the link is
// dropped and the job goes on without it.
class Link {
 public:
  virtual ~Link() = default;

  // Sends and receives what it can. It is called ten times a second or more, before the other
  // methods.
  virtual void step() = 0;
  // True if this supervisor gathers the others' snapshots, and also while it has nobody to report
  // to.
  virtual bool is_hub() const = 0;

  // Sends this supervisor's state to the hub, a few times a second. Only the latest snapshot
  // matters. `is_last` comes once, when this supervisor's commands have all ended.
  virtual void publish(const Snapshot& snapshot, bool is_last) = 0;
  // The orders that have come from the hub since the last call.
  virtual std::vector<Order> take_orders() = 0;

  // On the hub, merges in the latest snapshot of each other supervisor, aged by the time since it
  // came. The snapshot of a supervisor that is lost or done stays, and grows stale.
  virtual void gather(Snapshot& into) = 0;
  // On the hub, sends an order to every other supervisor.
  virtual void send(const Order& order) = 0;

  // Whether this supervisor should stay after its command has ended. The hub stays while others
  // still run, and the others stay while their last snapshot is on its way.
  virtual bool is_needed() const = 0;
};

// The bytes that cross a link, which only a supervisor of the same release can read. Decoding
// survives any bytes, and throws DataError.
Bytes encode(const Snapshot& snapshot);
Bytes encode(const Order& order);
Snapshot decode_snapshot(ByteView bytes);
Order decode_order(ByteView bytes);

}  // namespace stoker::watch

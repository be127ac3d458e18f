// The supervisors of one job form a tree. Snapshots flow to its root, which alone judges, and the
// root's orders flow back. A host's supervisors are linked first, and their hub to the other hosts.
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

// No call may block. If one throws, the link is dropped and the job goes on without it.
class Link {
 public:
  virtual ~Link() = default;

  // Moves bytes. It is called ten times a second or more, before the others.
  virtual void step() = 0;
  // True on the side that gathers, and while there is nobody to report to.
  virtual bool is_hub() const = 0;

  // Off the hub: this side's state, a few times a second. Only the latest matters. `is_last` comes
  // once, when this side's commands have all ended.
  virtual void publish(const Snapshot& snapshot, bool is_last) = 0;
  // Off the hub: the orders that have come since the last call.
  virtual std::vector<Order> take_orders() = 0;

  // On the hub: merges in the latest snapshot of each other side, with the time since it came.
  // That of a side which is lost or done stays, and grows stale.
  virtual void gather(Snapshot& into) = 0;
  // On the hub: to every other side.
  virtual void send(const Order& order) = 0;

  // Whether to stay a while after our command has ended: on the hub while other sides still run,
  // elsewhere while the last snapshot is on its way.
  virtual bool is_needed() const = 0;
};

// For supervisors of one release. Decoding survives any bytes, and throws DataError.
Bytes encode(const Snapshot& snapshot);
Bytes encode(const Order& order);
Snapshot decode_snapshot(ByteView bytes);
Order decode_order(ByteView bytes);

}  // namespace stoker::watch

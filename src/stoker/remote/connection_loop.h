#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "stoker/base/descriptor.h"
#include "stoker/remote/transfer.h"

namespace stoker {

// A thread that runs libcurl for many waiting threads, which so share its connections, its name
// lookups and its parsed certificates. The thread starts with the first transfer. After half a
// minute without one, it closes its connections and ends. Any thread may call any method.
class ConnectionLoop {
 public:
  // One of this process's few loops. It is never destroyed, and a forked child gets new ones.
  static ConnectionLoop& for_this_thread();

  // Throws IoError if the process has no thread or descriptor left.
  void start(std::shared_ptr<Transfer> transfer);
  // Call it after marking a transfer as abandoned, so that its connection is closed.
  void drop_abandoned();

 private:
  class Driver;

  void run();
  // Needs mutex_.
  void wake();

  std::mutex mutex_;
  // All guarded by mutex_, but the thread reads from `bell_` while it runs.
  std::vector<std::shared_ptr<Transfer>> inbox_;
  bool has_abandoned_ = false;
  bool is_running_ = false;
  bool has_rung_ = false;
  Descriptor bell_;
  Descriptor bell_pull_;
};

}  // namespace stoker

#pragma once

#include <atomic>

namespace stoker {

// While it lives, the calling thread's requests to buckets and web servers end with an IoError soon
// after `*cancelled` is set. They would otherwise be repeated for minutes after their loader is
// gone. run_jobs() sets one for each job, and for_each_in_parallel() hands the caller's on.
class CancelRequestsWhen {
 public:
  // `cancelled` must outlive it, and may be null.
  explicit CancelRequestsWhen(const std::atomic<bool>* cancelled);
  CancelRequestsWhen(const CancelRequestsWhen&) = delete;
  ~CancelRequestsWhen();

 private:
  const std::atomic<bool>* outer_;
};

// The flag of the calling thread's innermost CancelRequestsWhen, or null.
const std::atomic<bool>* current_cancellation();

// Throws that IoError if the calling thread's requests are cancelled.
void check_request_is_wanted();

}  // namespace stoker

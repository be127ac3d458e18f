#pragma once

namespace stoker {

// What requests to web servers and buckets have cost. It holds only doubles.
struct RequestCounts {
  double sent = 0;  // with all repeats and redirects
  // Those that the server answered with "slow down", that failed in another passing way, and that
  // were sent beside a slow one.
  double throttled = 0;
  double failed = 0;
  double hedged = 0;
  // The time in such requests and in the pauses after them.
  double throttled_seconds = 0;
  double failed_seconds = 0;

  RequestCounts& operator+=(const RequestCounts& more) {
    sent += more.sent;
    throttled += more.throttled;
    failed += more.failed;
    hedged += more.hedged;
    throttled_seconds += more.throttled_seconds;
    failed_seconds += more.failed_seconds;
    return *this;
  }
};

// The calling thread's counts. A meter takes them, and leaves zeros.
RequestCounts& requests_of_thread();

}  // namespace stoker

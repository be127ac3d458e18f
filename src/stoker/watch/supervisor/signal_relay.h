#pragma once

#include <poll.h>

#include <csignal>
#include <map>
#include <memory>
#include <vector>

#include "stoker/os/child.h"

namespace stoker::watch {

// Catches the signals that are meant for the job, while it exists. Only one may exist at a time.
//
// The job stays in our process group, so that it has the terminal and a SIGKILL for the group
// reaches it. It must not get a signal for the group twice, and nothing in a signal tells whether
// it was one. So an idle child in the group serves as a witness: such a signal ends it.
class SignalRelay {
 public:
  struct Caught {
    int number = 0;
    bool was_for_group = false;
  };

  // Signals that are ignored stay so. Throws IoError.
  SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  ~SignalRelay();

  pollfd interest() const;
  // The signals that have come since the last call. If there are any, the call may wait a tenth of
  // a second.
  std::vector<Caught> take();
  // The witness's process id, or 0 if there is none.
  pid_t witness() const { return witness_ ? witness_->id() : 0; }

  // Whether the signal usually means that the job is to end.
  static bool asks_to_end(int number);

 private:
  void call_witness();

  std::map<int, struct sigaction> earlier_;
  Pipe lifeline_;
  std::unique_ptr<Child> witness_;
};

}  // namespace stoker::watch

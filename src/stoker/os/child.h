#pragma once

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/base/descriptor.h"
#include "stoker/os/process.h"

namespace stoker {

// Both ends block, and neither passes to a child unless its options say so.
struct Pipe {
  // Throws IoError.
  static Pipe open();

  Descriptor reader;
  Descriptor writer;
};

struct ChildOptions {
  // In `descriptors`, stands for /dev/null.
  static constexpr int kNull = -1;

  enum class Group {
    kOurs,
    kOwn,
    kOwnSession,  // and so without a terminal to prompt on
  };

  // No shell reads it. A first word without a slash is looked up in the child's PATH.
  std::vector<std::string> command{};
  // Changes to our environment. No value removes the variable.
  std::map<std::string, std::optional<std::string>> environment{};
  // Maps a descriptor number in the child to one of our descriptors. 0, 1 and 2 are inherited
  // unless they are listed.
  std::map<int, int> descriptors{};
  // Whether it also gets whatever else is not marked close-on-exec, as a shell's child does.
  bool inherits_other_descriptors = false;
  // Signals that stay ignored in the child if this process ignores them. All others get their
  // default action, and none is blocked.
  std::vector<int> inherited_signals{};
  Group group = Group::kOurs;
};

struct ExitStatus {
  // From the number that waitpid() gives.
  static ExitStatus from_wait(int status);

  bool ok() const { return code == 0; }
  // Such as "exited with status 3" or "was killed by SIGKILL".
  std::string describe() const;

  // As a shell gives it: 128 + N after signal N. It is 255 if something else took the status, as
  // waitpid(-1) and an ignored SIGCHLD do.
  int code = 0;
  int signal = 0;
};

// A program that this process started. It is started without fork(), so other threads and
// fork_count() are not disturbed. One thread at a time may call it.
class Child {
 public:
  // Throws IoError, with ENOENT if there is no such program.
  explicit Child(const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Kills it, with its group if it has its own, and waits at most a second to reap it. Does
  // nothing after release(), or in a forked copy of this process.
  ~Child();

  pid_t id() const { return id_; }
  // For poll(): fires when the child ends. Some systems have no such event, so also call status()
  // every so often.
  pollfd interest() const { return process_.interest(); }

  // The child's exit status, or none while it runs. A child with its own group stays a zombie until
  // the destructor, so that the group's number cannot pass to another process.
  std::optional<ExitStatus> status();
  // None if it still runs after `limit`.
  std::optional<ExitStatus> wait(std::chrono::nanoseconds limit);

  // Signals the child, or its whole group if it has its own, even after the child has ended.
  void send_signal(int number);
  // Sends SIGKILL as send_signal() does, and waits. Returns none if the child is stuck in the
  // kernel.
  std::optional<ExitStatus> kill(std::chrono::nanoseconds limit = std::chrono::seconds(1));
  // Lets it, and its group, outlive this object.
  void release() { is_released_ = true; }

 private:
  const pid_t parent_;
  const pid_t id_;
  const bool leads_group_;
  const Process process_;
  std::optional<ExitStatus> status_;
  bool is_reaped_ = false;
  bool is_released_ = false;
};

// Such as "SIGKILL".
std::string signal_name(int number);

}  // namespace stoker

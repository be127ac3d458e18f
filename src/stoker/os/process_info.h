// Looks at other processes of the same user, without tracing or disturbing them. What the system
// will not tell comes back empty. process_info_linux.cc and process_info_macos.cc do the asking.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/os/child.h"
#include "stoker/os/process.h"
#include "stoker/os/tcp_traffic.h"

namespace stoker {

struct ProcessInfo {
  enum class State : uint8_t { kRunning, kAsleep, kOnDisk, kStopped, kZombie };

  pid_t parent = 0;
  State state = State::kRunning;  // of its main thread
  uint64_t birth = 0;             // tells it from a later process with the same id
};

struct ProcessUsage {
  std::chrono::nanoseconds cpu{};
  uint64_t bytes_read = 0;
  uint64_t bytes_written = 0;
};

// The files that a process has open, other than its standard input, output and error. A pipe or a
// socket is named by a number that both of its ends share.
struct ProcessFiles {
  std::vector<uint64_t> pipes;
  std::vector<uint64_t> sockets;
  bool writes_a_file = false;
};

std::vector<pid_t> list_processes();
std::optional<ProcessInfo> inspect_process(pid_t id);
std::optional<ProcessUsage> process_usage(pid_t id);
ProcessFiles process_files(pid_t id);
std::vector<std::string> process_command(pid_t id);
// The environment that the program started with, as NAME=VALUE entries for variables_in().
std::vector<std::string> process_environment(pid_t id);
// The function of the kernel in which its main thread sleeps.
std::string kernel_wait(pid_t id);
// The exit status of a process that has ended, whether it is our child or not. On macOS and before
// Linux 6.15, it is known only until the process's parent has reaped it.
std::optional<ExitStatus> peek_status(pid_t id, const Process& process);
// Whether that signal has been sent to the process and is still waiting to be delivered.
std::optional<bool> has_pending_signal(pid_t id, int number);

// Signals one thread, and interrupts no other thread of the process. False if the system cannot do
// that.
bool signal_thread(pid_t id, uint64_t thread, int number);
// Sets whether descendants whose parent ends become our children. It does nothing on macOS.
void adopt_orphans(bool adopts);

}  // namespace stoker

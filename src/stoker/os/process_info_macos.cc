#ifdef __APPLE__

#include <libproc.h>
#include <mach/mach_time.h>
#include <mach/thread_info.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "stoker/base/bytes.h"
#include "stoker/os/process_info.h"
#include "stoker/text/strings.h"

namespace stoker {
namespace {

struct StartupStrings {
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
};

StartupStrings startup_strings(pid_t id) {
  std::array<int, 3> name{CTL_KERN, KERN_PROCARGS2, id};
  Bytes answer(static_cast<size_t>(sysconf(_SC_ARG_MAX)));
  size_t size = answer.size();
  if (sysctl(name.data(), name.size(), answer.data(), &size, nullptr, 0) != 0) return {};
  // The number of arguments, the program's path and padding come first.
  const std::string_view text = as_text(answer.view().first(size));
  const size_t start = text.find_first_not_of('\0', text.find('\0', sizeof(int)));
  if (start == std::string_view::npos) return {};
  const std::vector<std::string_view> strings = split(text.substr(start), '\0');
  const auto border =
      strings.begin() + std::clamp<ptrdiff_t>(load<int>(answer.data()), 0, std::ssize(strings));
  // An empty string ends the environment. The loader's own settings follow.
  return {{strings.begin(), border}, {border, std::find(border, strings.end(), "")}};
}

// Unlike proc_pidinfo(), this also answers for zombies and for programs that changed their user.
std::optional<kinfo_proc> table_entry(pid_t id) {
  std::array<int, 4> name{CTL_KERN, KERN_PROC, KERN_PROC_PID, id};
  kinfo_proc entry{};
  size_t size = sizeof entry;
  // For a process that does not exist it succeeds, with no bytes.
  if (sysctl(name.data(), name.size(), &entry, &size, nullptr, 0) != 0 || size != sizeof entry) {
    return std::nullopt;
  }
  return entry;
}

// A process that is alive is always marked as running: only its threads sleep.
ProcessInfo::State main_thread_state(pid_t id) {
  using State = ProcessInfo::State;
  uint64_t first = 0;
  proc_threadinfo thread{};
  if (proc_pidinfo(id, PROC_PIDLISTTHREADS, 0, &first, sizeof first) <= 0 ||
      proc_pidinfo(id, PROC_PIDTHREADINFO, first, &thread, sizeof thread) <= 0) {
    return State::kRunning;
  }
  return thread.pth_run_state == TH_STATE_WAITING           ? State::kAsleep
         : thread.pth_run_state == TH_STATE_UNINTERRUPTIBLE ? State::kOnDisk
                                                            : State::kRunning;
}

}  // namespace

std::vector<pid_t> list_processes() {
  std::vector<pid_t> ids(static_cast<size_t>(std::max(proc_listallpids(nullptr, 0), 0)) + 64);
  const int count = proc_listallpids(ids.data(), static_cast<int>(ids.size() * sizeof(pid_t)));
  ids.resize(static_cast<size_t>(std::max(count, 0)));
  return ids;
}

std::optional<ProcessInfo> inspect_process(pid_t id) {
  using State = ProcessInfo::State;
  const std::optional<kinfo_proc> entry = table_entry(id);
  if (!entry) return std::nullopt;
  const State state = entry->kp_proc.p_stat == SSTOP   ? State::kStopped
                      : entry->kp_proc.p_stat == SZOMB ? State::kZombie
                                                       : main_thread_state(id);
  const timeval start = entry->kp_proc.p_starttime;
  return ProcessInfo{entry->kp_eproc.e_ppid, state,
                     static_cast<uint64_t>(start.tv_sec * 1'000'000 + start.tv_usec)};
}

std::optional<ProcessUsage> process_usage(pid_t id) {
  rusage_info_v4 info{};
  if (proc_pid_rusage(id, RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&info)) != 0) {
    return std::nullopt;
  }
  mach_timebase_info_data_t unit{};
  mach_timebase_info(&unit);
  return ProcessUsage{
      std::chrono::nanoseconds((info.ri_user_time + info.ri_system_time) * unit.numer / unit.denom),
      info.ri_diskio_bytesread, info.ri_diskio_byteswritten + info.ri_logical_writes};
}

ProcessFiles process_files(pid_t id) {
  std::vector<proc_fdinfo> entries(4096);
  const int size = proc_pidinfo(id, PROC_PIDLISTFDS, 0, entries.data(),
                                static_cast<int>(entries.size() * sizeof(proc_fdinfo)));
  entries.resize(static_cast<size_t>(std::max(size, 0)) / sizeof(proc_fdinfo));
  ProcessFiles files;
  for (const proc_fdinfo& entry : entries) {
    pipe_fdinfo pipe{};
    if (entry.proc_fd > STDERR_FILENO && entry.proc_fdtype == PROX_FDTYPE_PIPE &&
        proc_pidfdinfo(id, entry.proc_fd, PROC_PIDFDPIPEINFO, &pipe, sizeof pipe) > 0) {
      files.pipes.push_back(std::max(pipe.pipeinfo.pipe_handle, pipe.pipeinfo.pipe_peerhandle));
    }
  }
  // Here, bytes_written counts nothing else.
  files.writes_a_file = true;
  return files;
}

std::vector<std::string> process_command(pid_t id) { return startup_strings(id).arguments; }

std::vector<std::string> process_environment(pid_t id) { return startup_strings(id).environment; }

std::optional<ExitStatus> peek_status(pid_t id, const Process& /*process*/) {
  const std::optional<kinfo_proc> entry = table_entry(id);
  if (!entry || entry->kp_proc.p_stat != SZOMB) return std::nullopt;
  return ExitStatus::from_wait(entry->kp_proc.p_xstat);
}

// macOS offers these only to a debugger, or not at all.
std::string kernel_wait(pid_t /*id*/) { return {}; }
std::optional<bool> has_pending_signal(pid_t /*id*/, int /*number*/) { return std::nullopt; }
bool signal_thread(pid_t /*id*/, uint64_t /*thread*/, int /*number*/) { return false; }
void adopt_orphans(bool /*adopts*/) {}

}  // namespace stoker

#endif

#ifdef __linux__

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <string_view>

#include "stoker/os/process_info.h"
#include "stoker/os/system_paths.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"

namespace stoker {
namespace {

std::string proc_text(pid_t id, std::string_view name) {
  return read_kernel_file(fmt::format("/proc/{}/{}", id, name));
}

std::vector<std::string> split_at(std::string_view text, char separator) {
  const std::vector<std::string_view> pieces = split(text, separator);
  return {pieces.begin(), pieces.end()};
}

uint64_t leading_number(std::string_view text, int base = 10) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return leading_integer<uint64_t>(text, 0, base);
}

std::optional<uint64_t> number_after(std::string_view text, std::string_view label, int base = 10) {
  const size_t place = text.find(label);
  if (place == std::string_view::npos) return std::nullopt;
  return leading_number(text.substr(place + label.size()), base);
}

// From the third field of proc_pid_stat(5) on: the second, its name, may hold anything.
std::vector<std::string> stat_fields(pid_t id) {
  const std::string text = proc_text(id, "stat");
  const size_t name_end = text.rfind(") ");
  if (name_end == std::string::npos) return {};
  return split_at(std::string_view(text).substr(name_end + 2), ' ');
}

std::string link_target(const std::string& path) {
  std::array<char, 4096> target;
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return {target.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

}  // namespace

std::vector<pid_t> list_processes() { return numbered_entries("/proc"); }

std::optional<ProcessInfo> inspect_process(pid_t id) {
  using State = ProcessInfo::State;
  const std::vector<std::string> fields = stat_fields(id);
  if (fields.size() < 20) return std::nullopt;
  const std::string& letter = fields[0];
  const bool is_alone = leading_number(fields[17]) <= 1;
  const State state = letter == "S"                                  ? State::kAsleep
                      : letter == "D"                                ? State::kOnDisk
                      : letter == "T" || letter == "t"               ? State::kStopped
                      : is_alone && (letter == "Z" || letter == "X") ? State::kZombie
                                                                     : State::kRunning;
  return ProcessInfo{static_cast<pid_t>(leading_number(fields[1])), state,
                     leading_number(fields[19])};
}

std::optional<ProcessUsage> process_usage(pid_t id) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(id, &clock) != 0 || clock_gettime(clock, &time) != 0) return std::nullopt;
  const std::string io = proc_text(id, "io");
  // The second of each pair also counts what goes through a mapping.
  const auto sum = [&](std::string_view calls, std::string_view storage) {
    return number_after(io, calls).value_or(0) + number_after(io, storage).value_or(0);
  };
  return ProcessUsage{std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec),
                      sum("rchar:", "\nread_bytes:"), sum("wchar:", "\nwrite_bytes:")};
}

// It never touches the files themselves, whose storage may hang.
ProcessFiles process_files(pid_t id) {
  ProcessFiles files;
  for (const int number : numbered_entries(fmt::format("/proc/{}/fd", id))) {
    if (number <= STDERR_FILENO) continue;
    const std::string path = fmt::format("/proc/{}/fd/{}", id, number);
    const std::string target = link_target(path);
    struct stat link{};
    if (target.starts_with("pipe:[")) {
      files.pipes.push_back(*number_after(target, "["));
    } else if (target.starts_with("socket:[")) {
      files.sockets.push_back(*number_after(target, "["));
    } else if (target.starts_with('/') && !target.starts_with("/dev/") &&
               !target.starts_with("/memfd:") && lstat(path.c_str(), &link) == 0) {
      files.writes_a_file = files.writes_a_file || (link.st_mode & S_IWUSR) != 0;
    }
  }
  return files;
}

std::vector<std::string> process_command(pid_t id) {
  return split_at(proc_text(id, "cmdline"), '\0');
}

std::vector<std::string> process_environment(pid_t id) {
  return split_at(proc_text(id, "environ"), '\0');
}

std::string kernel_wait(pid_t id) {
  const std::string name = proc_text(id, "wchan");
  return name == "0" ? "" : name.substr(0, name.find('.'));
}

std::optional<ExitStatus> peek_status(pid_t id, const Process& process) {
  const std::vector<std::string> fields = stat_fields(id);
  if (fields.size() >= 50 && fields[0] == "Z") {
    return ExitStatus::from_wait(static_cast<int>(leading_number(fields[49])));
  }
  // Linux 6.15's struct pidfd_info and PIDFD_INFO_EXIT, which older headers lack.
  constexpr uint64_t kExit = 1 << 3;
  struct Info {
    uint64_t mask = kExit;
    std::array<uint32_t, 13> others{};
    int32_t exit_code = 0;
  } info;
  if (ioctl(process.interest().fd, _IOWR(0xFF, 11, Info), &info) == 0 && (info.mask & kExit) != 0) {
    return ExitStatus::from_wait(info.exit_code);
  }
  return std::nullopt;
}

std::optional<bool> has_pending_signal(pid_t id, int number) {
  const std::optional<uint64_t> pending = number_after(proc_text(id, "status"), "\nShdPnd:", 16);
  return pending ? std::optional((*pending >> (number - 1) & 1) != 0) : std::nullopt;
}

bool signal_thread(pid_t id, uint64_t thread, int number) {
  return syscall(SYS_tgkill, id, static_cast<pid_t>(thread), number) == 0;
}

void adopt_orphans(bool adopts) {
  prctl(PR_SET_CHILD_SUBREAPER, adopts ? 1UL : 0UL, 0UL, 0UL, 0UL);
}

}  // namespace stoker

#endif

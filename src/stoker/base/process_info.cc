#include "stoker/base/process_info.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __linux__
#include <dirent.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#else
#include <libproc.h>
#include <mach/mach_time.h>
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstring>
#include <ctime>
#include <memory>
#include <string_view>

#include "stoker/base/bytes.h"

namespace stoker {
namespace {

std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::map<std::string, std::string> variables_in(std::span<const std::string> entries) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) {
      variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
  return variables;
}

}  // namespace

#ifdef __linux__

namespace {

std::string proc_text(pid_t id, std::string_view name) {
  const Descriptor file(open(fmt::format("/proc/{}/{}", id, name).c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> piece;
  for (ssize_t count = 0; file && (count = read(file.number(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), static_cast<size_t>(count));
  }
  return text;
}

uint64_t leading_number(std::string_view text, int base = 10) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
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

std::vector<int> numbered_entries(const std::string& folder) {
  std::vector<int> numbers;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return numbers;
  while (const dirent* entry = readdir(listing)) {
    if (const uint64_t number = leading_number(entry->d_name))
      numbers.push_back(static_cast<int>(number));
  }
  closedir(listing);
  return numbers;
}

std::string link_target(const std::string& path) {
  std::array<char, 4096> target;
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return {target.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

ExitStatus from_wait_status(int status) {
  if (WIFSIGNALED(status)) return {128 + WTERMSIG(status), WTERMSIG(status)};
  return {WEXITSTATUS(status), 0};
}

void add_tcp_socket(ByteView message, std::map<uint64_t, uint64_t>& traffic) {
  if (message.size() < sizeof(inet_diag_msg)) return;
  const uint64_t inode = load<inet_diag_msg>(message.data()).idiag_inode;
  for (size_t at = sizeof(inet_diag_msg); at + sizeof(nlattr) <= message.size();) {
    const auto attribute = load<nlattr>(&message[at]);
    if (attribute.nla_len < sizeof(nlattr) || at + attribute.nla_len > message.size()) return;
    if (attribute.nla_type == INET_DIAG_INFO) {
      tcp_info info{};
      std::memcpy(&info, message.data() + at + sizeof(nlattr),
                  std::min(sizeof info, attribute.nla_len - sizeof(nlattr)));
      traffic[inode] = info.tcpi_bytes_acked + info.tcpi_bytes_received;
    }
    at += round_up<size_t>(attribute.nla_len, NLA_ALIGNTO);
  }
}

void add_tcp_sockets(uint8_t family, std::map<uint64_t, uint64_t>& traffic) {
  constexpr uint32_t kEstablished = 1 << 1;
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
            {family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, kEstablished, {}}};
  if (!kernel || send(kernel.number(), &request, sizeof request, 0) < 0) return;
  Bytes reply(size_t{64} << 10);
  for (ssize_t size = 0;
       (size = recv(kernel.number(), reply.data(), reply.size(), MSG_DONTWAIT)) > 0;) {
    for (ByteView rest = reply.view().first(size); rest.size() >= sizeof(nlmsghdr);) {
      const auto header = load<nlmsghdr>(rest.data());
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY || header.nlmsg_len < sizeof header ||
          header.nlmsg_len > rest.size()) {
        return;
      }
      add_tcp_socket(rest.first(header.nlmsg_len).subspan(sizeof header), traffic);
      rest = rest.subspan(std::min(rest.size(), round_up<size_t>(header.nlmsg_len, NLMSG_ALIGNTO)));
    }
  }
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

std::map<std::string, std::string> process_environment(pid_t id) {
  return variables_in(split_at(proc_text(id, "environ"), '\0'));
}

std::string kernel_wait(pid_t id) {
  const std::string name = proc_text(id, "wchan");
  return name == "0" ? "" : name.substr(0, name.find('.'));
}

std::optional<ExitStatus> peek_status(pid_t id, const Process& process) {
  const std::vector<std::string> fields = stat_fields(id);
  if (fields.size() >= 50 && fields[0] == "Z") {
    return from_wait_status(static_cast<int>(leading_number(fields[49])));
  }
  // Linux 6.15's struct pidfd_info and PIDFD_INFO_EXIT, which older headers lack.
  constexpr uint64_t kExit = 1 << 3;
  struct Info {
    uint64_t mask = kExit;
    std::array<uint32_t, 13> others{};
    int32_t exit_code = 0;
  } info;
  if (ioctl(process.interest().fd, _IOWR(0xFF, 11, Info), &info) == 0 && (info.mask & kExit) != 0) {
    return from_wait_status(info.exit_code);
  }
  return std::nullopt;
}

std::optional<bool> has_pending_signal(pid_t id, int number) {
  const std::optional<uint64_t> pending = number_after(proc_text(id, "status"), "\nShdPnd:", 16);
  return pending ? std::optional((*pending >> (number - 1) & 1) != 0) : std::nullopt;
}

std::map<uint64_t, uint64_t> tcp_traffic() {
  std::map<uint64_t, uint64_t> traffic;
  add_tcp_sockets(AF_INET, traffic);
  add_tcp_sockets(AF_INET6, traffic);
  return traffic;
}

bool signal_thread(pid_t id, uint64_t thread, int number) {
  return syscall(SYS_tgkill, id, static_cast<pid_t>(thread), number) == 0;
}

void adopt_orphans(bool adopts) {
  prctl(PR_SET_CHILD_SUBREAPER, adopts ? 1UL : 0UL, 0UL, 0UL, 0UL);
}

#else

namespace {

// The arguments and then the environment, with the number of the former.
std::pair<std::vector<std::string>, size_t> startup_strings(pid_t id) {
  std::array<int, 3> name{CTL_KERN, KERN_PROCARGS2, id};
  std::string text(size_t{1} << 20, '\0');
  size_t size = text.size();
  if (sysctl(name.data(), 3, text.data(), &size, nullptr, 0) != 0 || size < sizeof(int)) return {};
  const auto count = static_cast<size_t>(load<int>(as_bytes(text).data()));
  // The program's path and padding come first.
  const size_t start = text.find_first_not_of('\0', text.find('\0', sizeof(int)));
  if (start >= size) return {};
  std::vector<std::string> strings =
      split_at(std::string_view(text).substr(start, size - start), '\0');
  const size_t arguments = std::min(count, strings.size());
  return {std::move(strings), arguments};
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
  proc_taskallinfo info{};
  if (proc_pidinfo(id, PROC_PIDTASKALLINFO, 0, &info, sizeof info) <= 0) return std::nullopt;
  const State state = info.pbsd.pbi_status == SSTOP    ? State::kStopped
                      : info.pbsd.pbi_status == SZOMB  ? State::kZombie
                      : info.ptinfo.pti_numrunning > 0 ? State::kRunning
                                                       : State::kAsleep;
  return ProcessInfo{static_cast<pid_t>(info.pbsd.pbi_ppid), state,
                     info.pbsd.pbi_start_tvsec * 1'000'000 + info.pbsd.pbi_start_tvusec};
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

std::vector<std::string> process_command(pid_t id) {
  auto [strings, arguments] = startup_strings(id);
  strings.resize(arguments);
  return strings;
}

std::map<std::string, std::string> process_environment(pid_t id) {
  const auto [strings, arguments] = startup_strings(id);
  return variables_in(std::span(strings).subspan(arguments));
}

std::string kernel_wait(pid_t) { return {}; }
std::optional<ExitStatus> peek_status(pid_t, const Process&) { return std::nullopt; }
std::optional<bool> has_pending_signal(pid_t, int) { return std::nullopt; }
std::map<uint64_t, uint64_t> tcp_traffic() { return {}; }
bool signal_thread(pid_t, uint64_t, int) { return false; }
void adopt_orphans(bool) {}

#endif

}  // namespace stoker

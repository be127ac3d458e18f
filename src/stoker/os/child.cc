#include "stoker/os/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#ifdef __APPLE__
#include <crt_externs.h>
#endif

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include "stoker/base/clock.h"
#include "stoker/base/error.h"
#include "stoker/os/system_paths.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

[[noreturn]] void cannot_start(const std::string& program, int error) {
  const char* next_step = "";
  if (error == ENOENT) next_step = "Check the path, and the interpreter in its #! line.";
  if (error == EACCES) next_step = "It must be a file that you may execute (chmod +x).";
  if (error == EAGAIN || error == EMFILE) next_step = "Raise the limit (see ulimit -a).";
  throw IoError::cannot(error, "start " + printable(program), next_step);
}

std::vector<std::string> changed_environment(const ChildOptions& options) {
#ifdef __APPLE__
  char** entry = *_NSGetEnviron();
#else
  char** entry = environ;
#endif
  std::vector<std::string> result;
  for (; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!options.environment.contains(text.substr(0, text.find('=')))) result.push_back(text);
  }
  for (const auto& [name, value] : options.environment) {
    if (value) result.push_back(name + '=' + *value);
  }
  return result;
}

std::string find_program(const std::string& name, const std::vector<std::string>& environment) {
  if (name.find('/') != std::string::npos) return name;
  std::string_view folders = "/usr/bin:/bin";
  for (const std::string_view entry : environment) {
    if (entry.starts_with("PATH=")) folders = entry.substr(5);
  }
  std::string not_executable;
  for (size_t start = 0; start <= folders.size();) {
    const size_t end = std::min(folders.find(':', start), folders.size());
    std::string path =
        fmt::format("{}/{}", end == start ? "." : folders.substr(start, end - start), name);
    struct stat file{};
    if (stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode)) {
      if (access(path.c_str(), X_OK) == 0) return path;
      if (not_executable.empty()) not_executable = path;
    }
    start = end + 1;
  }
  if (!not_executable.empty()) cannot_start(not_executable, EACCES);
  throw IoError(ENOENT, fmt::format("Cannot start {}: there is no such program on PATH. Check its "
                                    "spelling, or give its whole path.",
                                    printable(name)));
}

// What posix_spawn needs to know besides the command and the environment.
class SpawnPlan {
 public:
  SpawnPlan() {
    posix_spawn_file_actions_init(&actions_);
    posix_spawnattr_init(&attributes_);
  }
  SpawnPlan(const SpawnPlan&) = delete;
  ~SpawnPlan() {
    posix_spawn_file_actions_destroy(&actions_);
    posix_spawnattr_destroy(&attributes_);
  }

  // Returns an error number, or 0.
  int place_descriptors(const ChildOptions& options) {
    const auto& wanted = options.descriptors;
    const int first_free = std::max(3, wanted.empty() ? 0 : wanted.rbegin()->first + 1);
    for (const auto& [theirs, ours] : wanted) {
      int error = 0;
      if (ours == ChildOptions::kNull) {
        error = posix_spawn_file_actions_addopen(&actions_, theirs, "/dev/null", O_RDWR, 0);
      } else {
        // From a copy, since `ours` may be a number that another entry overwrites.
        const Descriptor& copy = copies_.emplace_back(fcntl(ours, F_DUPFD_CLOEXEC, first_free));
        error = copy ? posix_spawn_file_actions_adddup2(&actions_, copy.number(), theirs) : errno;
      }
      if (error != 0) return error;
    }
    if (!options.inherits_other_descriptors) close_all_but(wanted);
    return 0;
  }

  void set_signals_and_group(const ChildOptions& options) {
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes_, &signals);
    sigfillset(&signals);
    for (const int number : options.inherited_signals) sigdelset(&signals, number);
    posix_spawnattr_setsigdefault(&attributes_, &signals);
    if (options.group == ChildOptions::Group::kOwn) flags_ |= POSIX_SPAWN_SETPGROUP;
    if (options.group == ChildOptions::Group::kOwnSession) flags_ |= POSIX_SPAWN_SETSID;
  }

  // Returns an error number, or 0.
  int spawn(pid_t& id, const std::string& path, std::vector<std::string> command,
            std::vector<std::string> environment) {
    posix_spawnattr_setflags(&attributes_, static_cast<short>(flags_));
    return posix_spawn(&id, path.c_str(), &actions_, &attributes_, pointers(command).data(),
                       pointers(environment).data());
  }

 private:
  static std::vector<char*> pointers(std::vector<std::string>& words) {
    std::vector<char*> result(words.size() + 1, nullptr);
    std::ranges::transform(words, result.begin(), [](std::string& word) { return word.data(); });
    return result;
  }

  void close_all_but(const std::map<int, int>& wanted) {
#ifdef __APPLE__
    flags_ |= POSIX_SPAWN_CLOEXEC_DEFAULT;
    for (int number = 0; number < 3; ++number) {
      if (!wanted.contains(number) && fcntl(number, F_GETFD) >= 0) {
        posix_spawn_file_actions_addinherit_np(&actions_, number);
      }
    }
#else
    // closefrom needs glibc 2.34. Closing what has been closed meanwhile is no error.
    for (const int number : numbered_entries("/proc/self/fd")) {
      if (number > 2 && !wanted.contains(number)) {
        posix_spawn_file_actions_addclose(&actions_, number);
      }
    }
#endif
  }

  posix_spawn_file_actions_t actions_{};
  posix_spawnattr_t attributes_{};
  int flags_ = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
  std::vector<Descriptor> copies_;
};

pid_t start_child(const ChildOptions& options) {
  ensure(!options.command.empty(), "a child has no command");
  const std::vector<std::string> environment = changed_environment(options);
  const std::string path = find_program(options.command.front(), environment);
  SpawnPlan plan;
  plan.set_signals_and_group(options);
  pid_t id = 0;
  int error = plan.place_descriptors(options);
  if (error == 0) error = plan.spawn(id, path, options.command, environment);
  if (error == ENOEXEC) {
    // A script without a #! line, which a shell would run too.
    std::vector<std::string> command = {"sh", path};
    command.insert(command.end(), options.command.begin() + 1, options.command.end());
    error = plan.spawn(id, "/bin/sh", command, environment);
  }
  if (error != 0) cannot_start(path, error);
  return id;
}

}  // namespace

Pipe Pipe::open() {
  int ends[2];
#ifdef __linux__
  const bool opened = pipe2(ends, O_CLOEXEC) == 0;
#else
  const bool opened = pipe(ends) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 &&
                      fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
#endif
  if (!opened) throw IoError::cannot(errno, "open a pipe", "Raise the limit (see ulimit -n).");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::string signal_name(int number) {
  constexpr std::pair<int, const char*> kNames[] = {
      {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
      {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},
      {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"}, {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
      {SIGSTOP, "STOP"}, {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGSYS, "SYS"}};
  for (const auto& [known, name] : kNames) {
    if (known == number) return fmt::format("SIG{}", name);
  }
  return fmt::format("signal {}", number);
}

ExitStatus ExitStatus::from_wait(int status) {
  if (WIFSIGNALED(status)) return {128 + WTERMSIG(status), WTERMSIG(status)};
  return {WEXITSTATUS(status), 0};
}

std::string ExitStatus::describe() const {
  return signal != 0 ? "was killed by " + signal_name(signal)
                     : fmt::format("exited with status {}", code);
}

Child::Child(const ChildOptions& options)
    : parent_(getpid()),
      id_(start_child(options)),
      leads_group_(options.group != ChildOptions::Group::kOurs),
      process_(id_) {}

Child::~Child() {
  if (getpid() != parent_) return;
  if (!is_released_) kill();
  if (!is_reaped_) waitpid(id_, nullptr, WNOHANG);
}

std::optional<ExitStatus> Child::status() {
  if (status_) return status_;
  siginfo_t end{};
  const int flags = WEXITED | WNOHANG | (leads_group_ ? WNOWAIT : 0);
  if (waitid(P_PID, static_cast<id_t>(id_), &end, flags) != 0) {
    if (errno != ECHILD) return std::nullopt;
    is_reaped_ = true;
    status_ = ExitStatus{255, 0};
  } else if (end.si_pid != 0 && end.si_code != CLD_STOPPED) {  // macOS reports stops unasked
    is_reaped_ = !leads_group_;
    const int number = end.si_status & 0xff;  // macOS keeps all 32 bits of exit(-1)
    status_ = end.si_code == CLD_EXITED ? ExitStatus{number, 0} : ExitStatus{128 + number, number};
  }
  return status_;
}

std::optional<ExitStatus> Child::wait(std::chrono::nanoseconds limit) {
  const Clock::time_point deadline = Clock::now() + limit;
  while (!status() && Clock::now() < deadline) process_.wait(deadline - Clock::now());
  return status_;
}

void Child::send_signal(int number) {
  status();
  if (!is_reaped_) ::kill(leads_group_ ? -id_ : id_, number);
}

std::optional<ExitStatus> Child::kill(std::chrono::nanoseconds limit) {
  send_signal(SIGKILL);
  return wait(limit);
}

}  // namespace stoker

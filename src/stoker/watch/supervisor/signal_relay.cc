#include "stoker/watch/supervisor/signal_relay.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "stoker/base/error.h"
#include "stoker/os/process_info.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

// `timeout` signals its child first, and then the group.
constexpr auto kGroupFollows = 100ms;

std::atomic<int> caught_writer = -1;

// Never closed, since a handler may be running on another thread.
const Pipe& caught_signals() {
  static const Pipe* const pipe = [] {
    auto* made = new Pipe(Pipe::open());
    make_nonblocking(made->reader);
    make_nonblocking(made->writer);
    caught_writer = made->writer.number();
    return made;
  }();
  return *pipe;
}

void catch_signal(int number) {
  const int error = errno;
  const auto byte = static_cast<char>(number);
  [[maybe_unused]] const ssize_t written = write(caught_writer, &byte, 1);
  errno = error;
}

void shrug_off(int /*number*/) {}

}  // namespace

SignalRelay::SignalRelay() : lifeline_(Pipe::open()) {
  caught_signals();
  call_witness();
  for (const int number :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE, SIGCHLD}) {
    struct sigaction earlier{};
    sigaction(number, nullptr, &earlier);
    // With SIGCHLD ignored, the command's status would be lost.
    if ((earlier.sa_handler == SIG_IGN) != (number == SIGCHLD)) continue;
    struct sigaction action{};
    action.sa_handler = number == SIGPIPE || number == SIGCHLD ? shrug_off : catch_signal;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
    earlier_[number] = earlier;
  }
}

SignalRelay::~SignalRelay() {
  witness_.reset();
  for (const auto& [number, action] : earlier_) sigaction(number, &action, nullptr);
}

void SignalRelay::call_witness() {
  witness_.reset();
  try {
    witness_ = std::make_unique<Child>(
        ChildOptions{.command = {"/bin/sh", "-c", "ulimit -c 0; exec /bin/cat"},
                     .descriptors = {{STDIN_FILENO, lifeline_.reader.number()},
                                     {STDOUT_FILENO, ChildOptions::kNull},
                                     {STDERR_FILENO, ChildOptions::kNull}}});
  } catch (const IoError&) {
    witness_ = nullptr;  // and so every signal is passed on
  }
}

pollfd SignalRelay::interest() const { return {caught_signals().reader.number(), POLLIN, 0}; }

std::vector<SignalRelay::Caught> SignalRelay::take() {
  pollfd event = interest();
  if (poll(&event, 1, 0) <= 0) {
    // Replace a witness that was signalled alone, or its end would later pass for a signal to the
    // group.
    if (witness_ && witness_->status() && poll(&event, 1, 0) <= 0) {
      const bool can_run = witness_->status()->signal != 0;
      witness_.reset();
      if (can_run) call_witness();
    }
    return {};
  }
  const std::optional<ExitStatus> status = witness_ ? witness_->wait(kGroupFollows) : std::nullopt;
  std::array<char, 64> bytes{};
  const ssize_t count = read(event.fd, bytes.data(), bytes.size());
  std::vector<Caught> caught;
  bool is_spent = false;
  for (ssize_t i = 0; i < count; ++i) {
    const int number = static_cast<unsigned char>(bytes[i]);
    // On a busy host it may not have run yet.
    const bool was_for_group =
        status ? status->signal != 0
               : witness_ && has_pending_signal(witness_->id(), number).value_or(false);
    caught.push_back({number, was_for_group});
    is_spent = is_spent || was_for_group;
  }
  if (is_spent) call_witness();
  return caught;
}

bool SignalRelay::asks_to_end(int number) {
  return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

}  // namespace stoker::watch

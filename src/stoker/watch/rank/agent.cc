#include "stoker/watch/rank/agent.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "stoker/base/error.h"
#include "stoker/net/socket_calls.h"
#include "stoker/os/launcher.h"
#include "stoker/os/process_info.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLongestAgentMessage = size_t{1} << 30;
constexpr size_t kMostDumpedThreads = 256;
// The monitor thread beats four times a second while it can get the GIL.
constexpr Millis kLongestBeat = 2s;
constexpr Millis kOrderLasts = 2min;

std::vector<std::string> fields_of(std::string_view body, size_t most) {
  std::vector<std::string> fields;
  while (!body.empty()) {
    const size_t end = fields.size() + 1 == most ? body.size() : body.find('\0');
    fields.emplace_back(body.substr(0, end));
    body.remove_prefix(std::min(fields.back().size() + 1, body.size()));
  }
  return fields;
}

}  // namespace

Agent::Agent(LocalPeer peer, Millis now)
    : id_(peer.id),
      started_at_(now),
      process_(std::make_unique<Process>(peer.id)),
      socket_(std::move(peer.socket)) {}

void Agent::add_interests(std::vector<pollfd>& interests) const {
  if (socket_) interests.push_back({socket_.number(), POLLIN, 0});
  if (process_) interests.push_back(process_->interest());
}

void Agent::update(Millis now) {
  if (life_ == Life::kEnded) return;
  // First, so that all that it wrote before its end is read below.
  const bool has_ended = process_->has_ended();
  if (has_ended && !status_) status_ = peek_status(id_, *process_);
  read_messages(now);
  read_journal(now);
  if (!has_ended) return;
  life_ = Life::kEnded;
  ended_at_ = now;
  process_.reset();
  journal_.reset();
  socket_ = Descriptor();
}

void Agent::read_journal(Millis now) {
  if (!journal_) return;
  try {
    if (std::exchange(beats_, journal_->beats()) != beats_) beat_at_ = now;
    journal_->read([&](const Event& event, ByteView body) { tracker_.apply(event, body, now); });
  } catch (const Error& error) {
    tracker_.go_blind(error.what());
    journal_.reset();
  }
}

void Agent::read_messages(Millis now) {
  while (socket_) {
    std::array<uint8_t, 16384> bytes;
    Arrival arrival = receive_bytes(socket_, bytes);
    if (arrival.size < 0 && must_wait(errno)) break;
    if (arrival.attachment) attachment_ = std::move(arrival.attachment);
    if (arrival.size > 0) input_ += as_text({bytes.data(), static_cast<size_t>(arrival.size)});
    if (arrival.size <= 0 || input_.size() > kLongestAgentMessage) socket_ = Descriptor();
  }
  std::string_view rest = input_;
  for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;) {
    const std::string_view line = rest.substr(0, end);
    size_t size = 0;
    if (line.starts_with('\x1e')) {
      const std::string_view kind = line.substr(1, line.find(' ') - 1);
      size = integer_in<size_t>(line.substr(line.find(' ') + 1)).value_or(0);
      if (size > rest.size() - end - 1) break;
      take_message(kind, fields_of(rest.substr(end + 1, size), kind == "note" ? 2 : 0), now);
    } else {
      dumped_ += end + 1;
      take_dump_line(line);
    }
    rest.remove_prefix(end + 1 + size);
  }
  input_.erase(0, input_.size() - rest.size());
}

void Agent::take_message(std::string_view kind, std::vector<std::string> fields, Millis now) {
  const auto field = [&](size_t place) { return place < fields.size() ? fields[place] : ""; };
  if (kind == "hello") {
    has_greeted_ = true;
    claim_ = launcher_place(variables_in(std::move(fields)));
  } else if (kind == "journal" && attachment_ && !journal_) {
    monitor_thread_ = integer_in<uint64_t>(field(0)).value_or(0);
    beat_at_ = now;
    try {
      journal_ = std::make_unique<JournalReader>(std::exchange(attachment_, {}));
    } catch (const Error& error) {
      tracker_.go_blind(error.what());
    }
  } else if (kind == "stacks") {
    stacks_.clear();
    for (const std::string& entry : fields) {
      if (entry.starts_with('#')) stacks_.push_back({entry.substr(1), {}});
      if (entry.starts_with(' ') && !stacks_.empty())
        stacks_.back().frames.push_back(entry.substr(1));
    }
  } else if (kind == "raised") {
    exception_ = {.exception = field(0), .site = field(1), .in_communication = field(2) == "1"};
  } else if (kind == "over") {
    life_ = Life::kExiting;
    over_at_ = now;
    script_status_ = integer_in<int>(field(0)).value_or(0) & 0xff;
    takes_signal_ = field(1) == "1";
    monitor_thread_ = 0;
    if (!exception_) stacks_.clear();
  } else if (kind == "holders") {
    holders_ = std::move(fields);
  } else if (kind == "final") {
    life_ = Life::kFinalizing;
    over_at_ = over_at_.value_or(now);
    takes_signal_ = false;
    holders_.clear();
  } else if (kind == "note") {
    notes_[field(0)] = field(1);
  } else if (kind == "say") {
    remarks_.push_back(field(0));
  } else if (kind == "unseen") {
    add_once(unseen_, field(0));
  } else if (kind == "blind") {
    tracker_.go_blind(field(0));
  } else if (kind == "worker") {
    trainer_ = integer_in<pid_t>(field(0)).value_or(0);
    worker_ = {id_, field(1) == "1", field(2)};
  } else if (kind == "loading") {
    loading_since_ = field(0) == "1" ? std::optional(now) : std::nullopt;
  }
}

LoaderWorker Agent::as_worker() const {
  LoaderWorker worker = worker_;
  if (!stacks_.empty()) worker.frames = stacks_.front().frames;
  return worker;
}

// faulthandler gives the main thread last, and the innermost frame first.
void Agent::take_dump_line(std::string_view line) {
  constexpr std::string_view kFile = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  if (line.starts_with("Thread 0x") || line.starts_with("Current thread 0x")) {
    skips_dump_ = stacks_.size() >= kMostDumpedThreads;
    if (!skips_dump_)
      stacks_.insert(stacks_.begin(), {std::string(line.substr(0, line.find(" ("))), {}});
  } else if (const size_t middle = line.rfind(kLine);
             !skips_dump_ && !stacks_.empty() && line.starts_with(kFile) &&
             middle != std::string_view::npos && middle >= kFile.size()) {
    std::vector<std::string>& frames = stacks_.front().frames;
    frames.insert(frames.begin(),
                  fmt::format("{}:{}", line.substr(kFile.size(), middle - kFile.size()),
                              line.substr(middle + kLine.size())));
  }
}

void Agent::expect_end(Millis now) {
  if (life_ != Life::kEnded && (!ordered_at_ || now > *ordered_at_ + kOrderLasts))
    ordered_at_ = now;
}

bool Agent::holds_gil(Millis now) const {
  return journal_ && socket_ && life_ < Life::kFinalizing && now - beat_at_ > kLongestBeat;
}

void Agent::send_signal(int number) const {
  if (process_ && !process_->has_ended()) kill(id_, number);
}

void Agent::signal_main_thread() const {
  if (!signal_thread(id_, id_, SIGURG)) send_signal(SIGURG);
}

// A signal cuts short the system call of the thread that gets it, and faulthandler may crash on
// threads that are running Python. Neither can happen to a monitor thread that has long waited for
// the GIL.
void Agent::ask_for_stacks(bool is_final, bool is_idle, Millis now) {
  if (!socket_) return;
  if (!exception_) stacks_.clear();
  if (journal_ || takes_signal_) send_bytes(socket_, as_bytes(is_final ? "f" : "s"));
  if ((takes_signal_ || trainer_ != 0) && !journal_ && (is_final || is_idle)) signal_main_thread();
  const bool is_late = now - beat_at_ > (is_final ? kLongestBeat / 2 : kLongestBeat);
  if (monitor_thread_ != 0 && journal_ && is_late && !signal_thread(id_, monitor_thread_, SIGURG) &&
      is_final) {
    send_signal(SIGURG);
  }
}

bool Agent::interrupt_exit() {
  if (!takes_signal_ || !socket_) return false;
  send_bytes(socket_, as_bytes("x"));
  signal_main_thread();
  return true;
}

std::optional<Failure> Agent::failure(Millis now) const {
  const bool has_ended = life_ == Life::kEnded;
  // If the exit status is unknown, what the script last reported decides.
  const bool has_failed = has_ended && status_ ? !status_->ok()
                                               : exception_ || (has_ended && !over_at_) ||
                                                     (has_ended && script_status_ != 0);
  if (!has_failed) return std::nullopt;
  Failure failure = exception_.value_or(Failure());
  if (status_ && status_->signal != 0) failure.signal = status_->signal;
  if (status_ && status_->signal == 0) failure.code = status_->code;
  if (!status_ && over_at_) failure.code = script_status_;
  const Millis time = over_at_ && (exception_ || failure.signal == 0) ? *over_at_
                      : has_ended                                     ? ended_at_
                                                                      : now;
  failure.ago = now - time;
  failure.was_ordered = ordered_at_ && time >= *ordered_at_ && time <= *ordered_at_ + kOrderLasts;
  return failure;
}

void Agent::describe(ProcessState& state, Millis now) const {
  state.age = now - started_at_;
  state.life = life_;
  tracker_.describe(state, now);
  Millis left_at = over_at_.value_or(life_ == Life::kEnded ? ended_at_ : now);
  left_at = std::min(left_at, tracker_.left_at().value_or(now));
  state.left_ago = now - left_at;
  state.exiting_for = now - over_at_.value_or(now);
  state.failure = failure(now);
  state.activity.holds_gil = holds_gil(now) && !state.activity.is_stopped;
  state.exit_holders = holders_;
  state.stacks = stacks_;
  state.notes = notes_;
  state.unseen = unseen_;
  // Without the GIL, the monitor thread cannot say that the wait is over.
  if (loading_since_ && life_ == Life::kRunning && !holds_gil(now)) {
    state.loading_for = now - *loading_since_;
  }
}

}  // namespace stoker::watch

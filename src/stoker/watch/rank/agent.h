// The supervisor's end of python/site/_stoker_agent, which runs in every Python of the job.
//
// A message is "\x1e", its kind, a space, its body's size, "\n" and the body, whose fields "\0"
// parts. Other lines are faulthandler's.
//
//   hello    the launcher's variables, as NAME=VALUE
//   journal  the thread to signal for a dump of the stacks, or 0; with the journal's descriptor
//   stacks   "#" and a thread's name, then " " and each of its frames; and so on
//   raised   the uncaught exception, its site, and 1 if a peer's loss would explain it
//   over     the script's exit status, and 1 if the main thread takes SIGURG from now on
//   holders  what keeps the process from exiting
//   final    nothing: the exit handlers have run
//   note     a name and a text
//   say      something for the user
//   unseen   a sentence on something that Stoker cannot see in this process
//   blind    why Stoker can see none of its calls
//   worker   it is a loader's worker: the trainer's pid, 1 if forked, and a thread that ran then
//   loading  1 while the main thread waits for a loader's workers, and 0 after it
//
// A byte goes the other way: "s" for stacks, "f" to flush its output too, "x" to stop waiting.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "stoker/net/local_socket.h"
#include "stoker/os/child.h"
#include "stoker/os/process.h"
#include "stoker/watch/rank/rank_tracker.h"

namespace stoker::watch {

// One Python process of the job, as its supervisor sees it. The object outlives the process, and
// keeps its last state. Times are on any one clock.
class Agent {
 public:
  Agent(LocalPeer peer, Millis now);

  pid_t id() const { return id_; }
  void add_interests(std::vector<pollfd>& interests) const;
  // Takes in what the process has sent and written, and notices its end.
  void update(Millis now);

  Life life() const { return life_; }
  bool has_joined() const { return tracker_.role() != Role::kOutside; }
  bool is_loading() const { return loading_since_.has_value(); }
  bool has_greeted() const { return has_greeted_; }
  // Whether the process has told anything that belongs in the report.
  bool has_news() const {
    return !notes_.empty() || !unseen_.empty() || !tracker_.blindness().empty();
  }
  // For a loader's worker, the process that it works for. Otherwise 0.
  pid_t trainer() const { return trainer_; }
  // For a loader's worker, all but its activity.
  LoaderWorker as_worker() const;
  std::optional<Place> claim() const { return claim_; }
  Millis changed_at() const { return tracker_.changed_at(); }
  int script_status() const { return script_status_; }
  // Messages for the user that have come since the last call.
  std::vector<std::string> take_remarks() { return std::exchange(remarks_, {}); }
  // The bytes that the process has written because we asked, since the last call.
  size_t take_own_writes() { return std::exchange(dumped_, 0); }

  // Sets the exit status of a process that is our child, which waitpid() tells more surely than
  // peek_status().
  void set_status(ExitStatus status) { status_ = status; }
  // Records that the job was asked to end, so that a failure soon afterwards is not blamed on the
  // process.
  void expect_end(Millis now);

  // Asks the process for its threads' stacks. Only an `is_final` request, made just before the
  // process is ended, may interrupt a main thread that is at work.
  void ask_for_stacks(bool is_final, bool is_idle, Millis now);
  // Breaks the wait that keeps it from exiting. False if it cannot be asked to.
  bool interrupt_exit();
  void send_signal(int number) const;

  // Fills in `state`, but for its id, its activity and `is_script`.
  void describe(ProcessState& state, Millis now) const;

 private:
  void read_journal(Millis now);
  void read_messages(Millis now);
  void take_message(std::string_view kind, std::vector<std::string> fields, Millis now);
  void take_dump_line(std::string_view line);
  bool holds_gil(Millis now) const;
  void signal_main_thread() const;
  std::optional<Failure> failure(Millis now) const;

  const pid_t id_;
  const Millis started_at_;
  std::unique_ptr<Process> process_;
  Descriptor socket_;
  std::string input_;
  Descriptor attachment_;
  std::unique_ptr<JournalReader> journal_;
  RankTracker tracker_;
  uint64_t monitor_thread_ = 0;
  uint64_t beats_ = 0;
  Millis beat_at_{};

  bool has_greeted_ = false;
  std::optional<Place> claim_;
  Life life_ = Life::kRunning;
  std::optional<Millis> over_at_;
  Millis ended_at_{};
  std::optional<Millis> ordered_at_;
  std::optional<ExitStatus> status_;
  int script_status_ = 0;
  bool takes_signal_ = false;
  std::optional<Failure> exception_;

  std::vector<ThreadStack> stacks_;
  size_t dumped_ = 0;
  bool skips_dump_ = true;
  std::vector<std::string> holders_;
  std::map<std::string, std::string> notes_;
  std::vector<std::string> remarks_;
  std::vector<std::string> unseen_;

  std::optional<Millis> loading_since_;
  pid_t trainer_ = 0;
  LoaderWorker worker_;
};

}  // namespace stoker::watch

// A rank's side of `stoker run --profile`.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "stoker/metrics/step_times.h"
#include "stoker/os/shared_pages.h"
#include "stoker/profile/profile.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::profile {

// Memory that a rank shares with its loaders' workers. Any thread of any of them may call it.
class ProfileBoard {
 public:
  // How many of the latest spans the board keeps.
  static constexpr size_t kSpans = 4096;

  // These throw IoError. A worker that is not forked passes a copy of the rank's memory().
  ProfileBoard();
  explicit ProfileBoard(Descriptor memory);

  const Descriptor& memory() const { return memory_; }

  // `worker` is -1 in the rank itself.
  void add_batch(int worker, Clock::time_point started, const ThreadUsage& usage);
  void add_span(ProfileSpan::Kind kind, uint32_t detail, Clock::time_point start,
                Clock::time_point end);

  // The batches and their thread usage since the last call.
  std::pair<double, ThreadUsage> take_batches();
  std::vector<ProfileSpan> spans() const;

 private:
  struct Layout;

  Layout& layout() const;

  Descriptor memory_;
  SharedPages pages_;
};

// Sums up where a rank's time goes. It reads no clock: the caller gives every time. One thread at a
// time may call it.
class ProfileRecorder {
 public:
  // One pass over a loader.
  struct Pass {
    size_t loader = 0;  // any small number, the same for all its passes
    std::optional<Clock::time_point> delivered = {};
    // The recorder's totals at that moment.
    double peer_total = 0;
    double data_total = 0;
  };

  // `board` must outlive it.
  explicit ProfileRecorder(ProfileBoard& board) : board_(board) {}

  // The rank asked for the pass's next batch, and has it at `now`.
  void deliver(Pass& pass, Clock::time_point asked, Clock::time_point now);
  // Records an operation from its posting to its end, or, if `is_wait`, a wait for one. Calls may
  // come in any order.
  void communicate(watch::OpKind kind, Clock::time_point began, Clock::time_point ended,
                   bool is_wait);
  // Records what is known of a loader. Only Stoker's loader passes `making`, because its workers do
  // not use the board.
  void describe(size_t loader, LoaderFacts facts, const ThreadUsage& making = {});

  // The profile so far, without `rank` and `host`. None if too little has happened to tell
  // anything.
  std::optional<RankProfile> profile();

 private:
  struct Interval {
    watch::OpKind kind;
    Clock::time_point began;
    Clock::time_point ended;
    bool is_wait;
  };

  struct Loop {
    LoaderFacts facts;
    bool has_stepped = false;
    StepTimes steps;
    double wait_seconds = 0;
    double batches_made = 0;
    ThreadUsage making;
  };

  // Turns intervals_ into time that the rank was held up.
  void settle();

  ProfileBoard& board_;
  std::map<size_t, Loop> loops_;
  std::vector<Interval> intervals_;
  // From the end of the first operation to that of the latest.
  std::optional<Clock::time_point> first_ended_;
  Clock::time_point settled_until_;
  double peer_total_ = 0;
  double data_total_ = 0;
};

}  // namespace stoker::profile

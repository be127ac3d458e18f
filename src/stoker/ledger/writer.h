#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "stoker/base/descriptor.h"
#include "stoker/ledger/draws.h"
#include "stoker/ledger/format.h"

namespace stoker::ledger {

// Collects what happens in a step, and appends it to a ledger in one write. Its memory does not
// grow with the run. For one thread at a time. After an IoError it must not be used.
class Writer {
 public:
  // Creates the rank's first part that does not exist yet, and the folder. It must come before the
  // first finish_step(). Throws IoError.
  void open(const std::string& folder, Header header);
  // Empty before open().
  const std::string& path() const { return path_; }

  // Updates the facts. Only changes are stored, ahead of the next step, and sealed with the user's
  // key.
  void set_facts(const Facts& facts);
  void add_batch(Batch batch);
  void count_evaluation_batch() { ++step_.evaluation_batches; }
  // Where a name comes again within a step, as in gradient accumulation, its values are combined.
  void add(Kind kind, std::span<const std::string> names, std::span<const uint64_t> values);
  // Notes the generators' states at the end of a phase.
  void mark(Phase phase, std::span<const std::string> generators,
            std::span<const uint64_t> states) {
    draws_.mark(phase, generators, states);
  }

  // finish_step() appends the step, and finish() ends the ledger without storing what was collected
  // after the last step. Both throw IoError.
  void finish_step(uint32_t optimizer, bool full);
  void finish(const End& end);

 private:
  struct Draft {
    std::vector<std::string> names;
    std::vector<uint64_t> values;
    bool may_repeat = false;
  };

  static void merge_repeats(Draft& draft);
  std::shared_ptr<const Names> share(std::vector<std::string> names);
  void flush();

  std::string path_;
  Descriptor file_;
  Encoder encoder_;
  Facts facts_;
  Facts changed_facts_;
  Step step_;
  std::deque<Batch> batches_;
  std::array<Draft, kKinds> drafts_;
  DrawLog draws_;
  NameSlots slots_;
  std::array<uint64_t, std::tuple_size_v<NameSlots>> last_uses_{};
  uint64_t uses_ = 0;
};

}  // namespace stoker::ledger

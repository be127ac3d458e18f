// Which request to the storage gets each row of a batch.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "stoker/dataset/store/sample_store.h"
#include "stoker/loader/order/batch_request.h"

namespace stoker {

// One request to the storage. The first thread to set `claimed` carries it out.
struct Read {
  std::atomic<bool> claimed = false;
  // The rest is guarded by ReadAhead's mutex until `done` is set.
  bool done = false;
  Bytes bytes;  // of a run that failed: none
  std::exception_ptr error;
  size_t charge = 0;  // what it takes of the budget
  // The user may change a file between two passes, so `bytes` that are from an earlier pass than
  // their batch are checked again. Passes count from 1, and a guess counts as read in pass 0.
  uint64_t read_in = 0;
  uint64_t due_in = 0;
  // The version of `bytes` is that of the sample at `versioned_index`, which for a run is one of
  // its samples. Bytes without a version can be checked only by reading them again.
  uint64_t versioned_index = 0;
  std::optional<uint64_t> version;
};

// The request for several neighbours in a shard, which may belong to different batches.
struct RunRead : Read {
  Extent span;
  std::atomic<size_t> unfetched = 0;
};

// The reads of one batch.
struct ReadGroup {
  // An image's part of a run's bytes.
  struct Piece {
    std::shared_ptr<RunRead> run;
    size_t offset = 0;
    size_t size = 0;
  };
  struct Row {
    Read& read() { return piece.run ? *piece.run : alone; }

    Piece piece;
    Read alone;  // if it is in no run
    // An earlier batch that is not decoded yet has the same image, which a cache will then hold.
    bool repeats = false;
  };

  explicit ReadGroup(const std::vector<uint64_t>& wanted) : indices(wanted), rows(wanted.size()) {}

  const std::vector<uint64_t> indices;
  std::vector<Row> rows;
  // The rest is guarded by ReadAhead's mutex.
  size_t next = 0;            // where readers look
  bool was_expected = false;  // before it was asked for
  bool is_certain = false;    // to be asked for, unless the pass is left
  size_t guessed_bytes = 0;   // what readers began while it was not
};

// Groups the rows of batches into requests. It remembers a run of neighbours until each of its
// samples has appeared in a batch. One thread at a time may call it.
class ReadPlanner {
 public:
  // `store` must outlive it.
  explicit ReadPlanner(const SampleStore& store) : store_(store) {}

  // Joins each of the request's runs, and with `joins_rows` any neighbours among its other rows.
  std::shared_ptr<ReadGroup> plan(const BatchRequest& request, bool joins_rows);
  // Forgets the remembered runs, so that their remaining samples are read one by one.
  void forget() { pieces_.clear(); }

 private:
  struct Limits {
    uint64_t gap;
    uint64_t span;
  };

  void join(const std::vector<uint64_t>& indices, Limits limits);

  const SampleStore& store_;
  std::unordered_map<uint64_t, ReadGroup::Piece> pieces_;  // by index
};

}  // namespace stoker

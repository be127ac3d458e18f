// Where a job's time goes, for `stoker run --profile`. docs/reference/stats.md gives the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/metrics/thread_usage.h"

namespace stoker::profile {

// A loader, as its process describes it.
struct LoaderFacts {
  std::string dataset = {};  // its class
  int workers = 0;
  // What Stoker's own loader says of itself. Empty for torch's.
  std::string limit = {};
  std::string cause = {};
  std::string advice = {};
};

// The times of a rank's longest loop over a loader, without start-up and pauses. For a rank with no
// such loop, they cover the time from its first collective to its last.
struct RankProfile {
  int rank = 0;
  std::string host = {};
  // False where collectives wait on a device, as NCCL's do, and the host goes on.
  bool sees_peers = true;
  int cpus = 1;
  std::optional<LoaderFacts> loader = {};

  double steps = 0;
  double seconds = 0;
  // Parts of `seconds`.
  double data_seconds = 0;
  double peer_seconds = 0;

  // What making the batches of torch's loader took, in its workers or in the trainer.
  double batches_made = 0;
  ThreadUsage making = {};
};

struct ProfileSpan {
  enum class Kind : uint8_t { kStep, kData, kPeers, kComputing, kBlocked };

  Kind kind = Kind::kStep;
  // For kPeers the OpKind, and for making a batch the worker's number plus one, or 0.
  uint32_t detail = 0;
  int64_t start = 0;  // in microseconds from 1970
  int64_t length = 0;
};

// Encoding of the notes that a rank leaves for the supervisor. A note lacks `rank`, `host` and
// `sees_peers`, which the supervisor fills in. Any text may be decoded, and gives nothing unless
// this version wrote it.
std::string encode(const RankProfile& profile);
std::string encode(const std::vector<ProfileSpan>& spans);
std::optional<RankProfile> decode_profile(std::string_view note);
std::vector<ProfileSpan> decode_spans(std::string_view note);

// What a rank's loader was doing: "computing", "blocked_on_storage", "blocked" or "unknown".
std::string_view workers_of(const RankProfile& rank);

struct ProfileVerdict {
  // "data", "slow_rank", "communication", "model" or "unknown".
  std::string limit = "unknown";
  // Shares of the time, as means over the ranks.
  double data_wait = 0;
  double rank_wait = 0;
  // The rank that waits least for the others, if there are several and their waits can be seen.
  std::optional<int> slowest_rank = {};
  std::string workers = "unknown";  // of the rank that waits most for data
  std::string advice = {};          // a clause
  std::string message = {};         // one sentence, which ends with the advice
};

// Names what limits the job. `ranks` are sorted by rank. It is a pure function.
ProfileVerdict judge_profile(const std::vector<RankProfile>& ranks);

}  // namespace stoker::profile

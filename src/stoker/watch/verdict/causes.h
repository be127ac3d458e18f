// Why ranks have parted ways in their collectives, told by their stacks and their history.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

// What some ranks did up to the point where they parted from others, as one of them saw it. It
// points into the snapshot.
struct Course {
  // Ends with the group's collective of that number, which must be in its history.
  static Course up_to(const ProcessState& process, const GroupState& group, uint64_t number,
                      std::vector<int32_t> ranks);
  static Course waiting_in(const ProcessState& process, const Pending& operation,
                           std::vector<int32_t> ranks);
  // For ranks that have not made the call.
  static Course without_call(const ProcessState& process, std::vector<int32_t> ranks);

  const ProcessState* process = nullptr;
  std::vector<int32_t> ranks{};
  std::vector<const Call*> calls{};  // the oldest first
  uint32_t backwards = 0;            // passes that it had begun by the last of them
};

// The cause and its fix, as lines, or only facts where the evidence does not decide. A course
// without a call is that of ranks whose script is over. `difference` names what the two last calls
// differ in, such as "dtype".
std::string explain_parting(const Course& a, const Course& b, std::string_view difference);

// The same where the absent ranks still run, and may yet come. Empty if nothing points to a cause.
std::string explain_absence(const Course& absent, const Course& waiting);

// How to make all ranks reduce the same values in the same order.
std::string how_to_order(Purpose purpose);

}  // namespace stoker::watch

// Pieces of the sentences in a report. They hold the job's own text as it is: print it with care.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

// Such as "all_reduce(1024 float32, SUM)" or "recv(3 int64, from rank 2)".
std::string describe(const Call& call);
// Like describe(), followed by the user's file and line and the library's function, if known.
std::string describe_with_site(const Call& call);
// Such as "was killed by SIGKILL" or "raised KeyError: 3 at train.py:12".
std::string describe(const Failure& failure);
// Such as "is computing" or "has been idle for 30 s".
std::string describe_progress(const ProcessState& process);
bool is_making_progress(const ProcessState& process);

// Such as "31 s" or "12 min".
std::string describe(Millis span);
// Such as "ranks 1 and 2 wait" for ("waits", "wait"). `ranks` is sorted.
std::string ranks_that(std::span<const int32_t> ranks, std::string_view one, std::string_view many);
std::string capitalized(std::string text);
// Whether a frame of a stack is a library's or Python's own.
bool is_library_frame(std::string_view frame);

}  // namespace stoker::watch

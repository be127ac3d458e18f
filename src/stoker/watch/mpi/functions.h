// The MPI functions that Stoker follows, and where their arguments are.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch::mpi {

enum class Action : uint8_t {
  kInitialize,
  kFinalize,
  kPost,      // a collective, a send or a receive
  kExchange,  // a send and a receive at once
  kProbe,     // waits as a receive does, but takes no message
  kTake,      // takes a message if there is one, and does not wait
  kWaitAll,
  kWaitAny,
  kTest,
  kAbandon,  // a request is cancelled or freed, so it may or may not take its message
  kDerive,   // makes a communicator from another, on all of that one's members
  kFree,
  kUncounted,  // sends or receives in a way that is not followed
};

// The numbers are places among the function's arguments, or -1.
struct Function {
  std::string name;
  Action action = Action::kPost;
  OpKind kind = OpKind::kBarrier;
  int communicator = -1;
  int peer = -1;  // the root, or the other end, which the tag follows
  // The number of elements, which their datatype follows, or else the number of requests.
  int count = -1;
  int request = -1;  // the request, or the array of them
  int status = -1;
  // The source of an exchange; the flag of kTake; the new communicator of kDerive.
  int other = -1;
  bool has_wide_count = false;
};

constexpr size_t kMostFunctions = 192;

const std::vector<Function>& followed_functions();

}  // namespace stoker::watch::mpi

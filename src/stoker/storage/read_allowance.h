// The quarter of the process's descriptors that goes to threads that open files. Half is
// OpenFiles', and the rest the user's.
#pragma once

namespace stoker {

// So many threads may always read, however low the limit.
constexpr int kAssuredReaders = 2;

// `wanted`, or as many threads as the quarter allows if each holds `files_each` open.
int affordable_threads(int wanted, int files_each = 1);

// Counts a read for as long as it lives, so that all of a process's loaders share the quarter. A
// forked child starts from none.
class ReadInFlight {
 public:
  // Whether there are `most` already.
  static bool reach(int most);

  ReadInFlight();
  ReadInFlight(const ReadInFlight&) = delete;
  ~ReadInFlight();
};

}  // namespace stoker

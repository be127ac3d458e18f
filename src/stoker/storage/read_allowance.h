// Limits the threads that open files to a quarter of the process's descriptors. OpenFiles may take
// half, and the rest is left to the user.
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
  // Whether `most` reads are in flight already.
  static bool reach(int most);

  ReadInFlight();
  ReadInFlight(const ReadInFlight&) = delete;
  ~ReadInFlight();
};

}  // namespace stoker

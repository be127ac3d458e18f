#pragma once

#include <poll.h>

#include <memory>
#include <string>
#include <vector>

#include "stoker/check/measurements.h"

namespace stoker::check {

// The whole path of the `python` or `python3` on PATH, or empty.
std::string python_on_path();

// Asks this host's Python and mpirun for their versions, side by side. torch is not imported.
class VersionFinder {
 public:
  // Asks the interpreter `python`. If that has no torch, and `may_fall_back`, it asks the Python on
  // PATH.
  VersionFinder(const std::string& python, bool may_fall_back);
  ~VersionFinder();

  // Adds the versions that have come to `facts`. Returns true once all have come.
  bool advance(HostFacts& facts);
  void add_interests(std::vector<pollfd>& interests) const;

 private:
  class Question;

  void ask_python(const std::string& path);

  std::string fallback_;
  std::unique_ptr<Question> python_;
  std::unique_ptr<Question> mpi_;
};

}  // namespace stoker::check

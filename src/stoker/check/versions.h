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
  // Asks the interpreter `python`. If `is_fallback`, it asks the Python on PATH first, and `python`
  // only if that has no torch.
  VersionFinder(std::string python, bool is_fallback);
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

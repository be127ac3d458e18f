#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/check/topology.h"

namespace stoker::check {

// The settings that keep a job on the addresses that served best. All fields but the names of hosts
// and interfaces are quoted for a shell.
struct Settings {
  // The settings for all hosts whose chosen interface has the same name.
  struct Group {
    std::vector<size_t> hosts;
    std::string gloo;
    std::string nccl;
  };

  std::string open_mpi;
  std::vector<Group> groups;
  std::string master_address;
  std::string mpirun;
  size_t mpirun_host = 0;  // the only host on which `mpirun` may be typed
};

// None if too few hosts answered to tell.
std::optional<Settings> find_settings(const Measurements& measurements, const Topology& topology);

}  // namespace stoker::check

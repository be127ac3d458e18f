#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/check/topology.h"

namespace stoker::check {

// What keeps a job on the addresses that served best. All but names are text for a shell.
struct Settings {
  // For the hosts whose interface has one name.
  struct Group {
    std::vector<size_t> hosts;
    std::string gloo;
    std::string nccl;
  };

  std::string open_mpi;
  std::vector<Group> groups;
  std::string master_address;
  std::string mpirun;
  size_t mpirun_host = 0;  // the only one to type it on
};

// None if too few hosts answered to tell.
std::optional<Settings> find_settings(const Measurements& measurements, const Topology& topology);

}  // namespace stoker::check

#include "stoker/os/descriptor_limit.h"

#include <sys/resource.h>

#include <algorithm>

namespace stoker {
namespace {

// Or the hard limit, if that is lower.
bool set_descriptor_limit(size_t wanted) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return false;
  limit.rlim_cur = std::min<rlim_t>(wanted, limit.rlim_max);
  return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

}  // namespace

size_t descriptor_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 0;
}

void allow_many_descriptors() {
  // macOS may refuse more than 10,240, whatever its hard limit says.
  for (const size_t wanted : {65536, 10240}) {
    if (descriptor_limit() >= wanted || set_descriptor_limit(wanted)) return;
  }
}

MoreDescriptors::~MoreDescriptors() { set_descriptor_limit(earlier_); }

}  // namespace stoker

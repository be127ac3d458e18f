#include "stoker/storage/read_allowance.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "stoker/os/descriptor_limit.h"

namespace stoker {
namespace {

constinit std::atomic<int> reads_under_way = 0;

[[maybe_unused]] const int kNoReadsInChild =
    pthread_atfork(nullptr, nullptr, [] { reads_under_way = 0; });

}  // namespace

int affordable_threads(int wanted, int files_each) {
  const size_t most = std::max<size_t>(descriptor_limit() / 4 / files_each, kAssuredReaders);
  return static_cast<int>(std::min<size_t>(wanted, most));
}

bool ReadInFlight::reach(int most) { return reads_under_way >= most; }

ReadInFlight::ReadInFlight() { ++reads_under_way; }

ReadInFlight::~ReadInFlight() { --reads_under_way; }

}  // namespace stoker

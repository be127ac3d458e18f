#include "stoker/storage/stamp.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "stoker/base/hash.h"

namespace stoker {

bool settle(const FileStamp& stamp) {
  using namespace std::chrono_literals;
  using std::chrono::nanoseconds;
  const nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  nanoseconds settled = now;
  for (const nanoseconds time : {nanoseconds(stamp.modified), nanoseconds(stamp.changed)}) {
    // FAT counts in twos of seconds; Linux ticks at least every 10 ms, and Windows every 16.
    const bool coarse = time % 1s == 0s;
    const nanoseconds tick = coarse ? 2020ms : 20ms;
    if (time <= now - tick || time >= now + tick) continue;
    if (coarse) return false;
    settled = std::max(settled, time + tick);
  }
  std::this_thread::sleep_for(settled - now);
  return true;
}

void wait_until_settled(const FileStamp& stamp) {
  while (!settle(stamp)) std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

uint64_t hash_of(const FileStamp& stamp) { return hash64(raw_bytes(stamp)); }

}  // namespace stoker

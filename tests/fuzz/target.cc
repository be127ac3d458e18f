#include "target.h"

#include "stoker/math/random.h"

namespace stoker::fuzz {

void Target::run(std::string_view input) const {
  Input in(input);
  harnesses[in.below(harnesses.size())].run(in);
}

Seeds Target::seeds() const {
  Seeds all;
  for (size_t i = 0; i < harnesses.size(); ++i) {
    for (const std::string& seed : harnesses[i].seeds()) all.push_back(static_cast<char>(i) + seed);
  }
  return all;
}

const std::vector<Target>& targets() {
  static const std::vector<Target> all = {
      tiles_target(), jpeg_target(),   exif_target(),     tar_target(),   index_target(),
      cache_target(), ledger_target(), messages_target(), hosts_target(), remote_target()};
  return all;
}

Seeds noise() {
  Random random(Key(1));
  Seeds seeds(16);
  for (size_t i = 0; i < seeds.size(); ++i) {
    while (seeds[i].size() < 40 * (i + 1)) seeds[i] += static_cast<char>(random.bits());
  }
  return seeds;
}

}  // namespace stoker::fuzz

// A fuzz target is a few harnesses. An input's first byte chooses one, which gets the rest.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "input.h"

namespace stoker::fuzz {

using Seeds = std::vector<std::string>;

struct Harness {
  std::string_view name;
  // Any exception is a finding.
  void (*run)(Input& in);
  Seeds (*seeds)();
};

struct Target {
  void run(std::string_view input) const;
  Seeds seeds() const;

  std::string_view name;
  std::vector<Harness> harnesses;
};

const std::vector<Target>& targets();

// For a harness that builds its subject from choices, so that any bytes are a good start.
Seeds noise();

Target tiles_target();
Target jpeg_target();
Target exif_target();
Target tar_target();
Target index_target();
Target cache_target();
Target ledger_target();
Target messages_target();
Target hosts_target();
Target remote_target();

}  // namespace stoker::fuzz

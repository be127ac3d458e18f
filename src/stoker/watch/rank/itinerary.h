#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/watch/rank/journal.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

// The parts of a site's text in the journal.
std::string site_in(std::string_view text);
Origin origin_in(std::string_view text);

// Where in its code a rank has been, and how many batches it has fetched there. Sites are given as
// the journal's texts.
class Itinerary {
 public:
  void note_call(std::string_view site, std::string_view label);
  void note_batch(const std::string& site, BatchRecord record);

  // Sets `visited` and `fetching`.
  void describe(ProcessState& state) const;

 private:
  struct Loader {
    std::string site;
    uint32_t position = 0;
    Fetching fetching{};
  };

  std::set<std::string> visited_;
  std::vector<Loader> loaders_;  // the latest last
};

}  // namespace stoker::watch

#include "stoker/watch/rank/itinerary.h"

#include <algorithm>

#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"

namespace stoker::watch {
namespace {

constexpr size_t kMostVisited = 1024;
constexpr size_t kMostLoaders = 16;

}  // namespace

std::string site_in(std::string_view text) { return std::string(text.substr(0, text.find('\0'))); }

Origin origin_in(std::string_view text) {
  const std::vector<std::string_view> fields = split(text, '\0');
  if (fields.size() < 4) return {};
  const int purpose = integer_in<int>(fields[3]).value_or(0);
  Origin origin{
      std::string(fields[1]), std::string(fields[2]),
      static_cast<Purpose>(std::clamp(purpose, 0, static_cast<int>(Purpose::kSetElement)))};
  for (size_t i = 4; i + 1 < fields.size(); i += 2) {
    const std::string_view flags = fields[i + 1];
    origin.loops.push_back({std::string(fields[i]), flags.starts_with('1'), flags.ends_with('1')});
  }
  return origin;
}

void Itinerary::note_call(std::string_view site, std::string_view label) {
  if (site.empty() || visited_.size() >= kMostVisited) return;
  const Origin origin = origin_in(site);
  visited_.insert(site_in(site));
  for (const Loop& loop : origin.loops) visited_.insert(loop.site);
  if (!label.empty()) visited_.emplace(label);
}

void Itinerary::note_batch(const std::string& site, BatchRecord record) {
  if (const auto found = std::ranges::find(loaders_, site, &Loader::site);
      found != loaders_.end()) {
    std::rotate(found, found + 1, loaders_.end());
  } else {
    if (loaders_.size() == kMostLoaders) loaders_.erase(loaders_.begin());
    loaders_.push_back({site, 0, {site_in(site), origin_in(site).loops}});
  }
  Loader& loader = loaders_.back();
  Fetching& fetching = loader.fetching;
  // The end of a pass of unknown length repeats the position of its last batch.
  const bool is_only_an_end =
      record.is_last != 0 && !fetching.is_pass_complete && record.position == loader.position;
  if (!is_only_an_end) ++fetching.batches;
  loader.position = record.position;
  fetching.longest_pass = std::max<uint64_t>(fetching.longest_pass, record.position);
  fetching.is_pass_complete = record.is_last != 0;
}

void Itinerary::describe(ProcessState& state) const {
  state.visited.assign(visited_.begin(), visited_.end());
  for (const Loader& loader : loaders_) state.fetching.push_back(loader.fetching);
}

}  // namespace stoker::watch

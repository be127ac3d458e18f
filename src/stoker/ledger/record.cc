#include "stoker/ledger/record.h"

#include <algorithm>
#include <numeric>

#include "stoker/base/hash.h"
#include "stoker/math/random.h"

namespace stoker::ledger {

Names::Names(std::vector<std::string> list)
    : list_(std::move(list)), sorted_(list_.size()), hash_(hash_of(list_)) {
  std::iota(sorted_.begin(), sorted_.end(), 0);
  std::ranges::stable_sort(sorted_, [&](uint32_t a, uint32_t b) { return list_[a] < list_[b]; });
}

std::optional<size_t> Names::find(std::string_view name) const {
  const auto place =
      std::ranges::partition_point(sorted_, [&](uint32_t i) { return list_[i] < name; });
  if (place == sorted_.end() || list_[*place] != name) return {};
  return *place;
}

uint64_t Names::hash_of(const std::vector<std::string>& list) {
  Key key;
  for (const std::string& name : list) key = key.child(hash64(as_bytes(name)));
  return key.bits();
}

std::optional<uint64_t> Section::find(std::string_view name) const {
  const auto place = names ? names->find(name) : std::nullopt;
  return place ? std::optional(values[*place]) : std::nullopt;
}

bool Section::is_same_as(const Section& other) const {
  return values == other.values && (values.empty() || names->hash() == other.names->hash());
}

}  // namespace stoker::ledger

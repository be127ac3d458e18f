#include "stoker/dataset/store/store_view.h"

#include <fmt/format.h>

#include <algorithm>

namespace stoker {

StoreView::StoreView(std::vector<std::shared_ptr<const SampleStore>> parts)
    : parts_(std::move(parts)) {
  for (const auto& part : parts_) starts_.push_back(starts_.back() + part->size());
}

StoreView::StoreView(std::shared_ptr<const SampleStore> whole, std::vector<uint64_t> selection)
    : StoreView(std::vector{std::move(whole)}) {
  for (const uint64_t index : selection) {
    if (index >= size()) {
      throw UsageError(fmt::format("A subset names sample {} of a dataset of {}. Mend its indices.",
                                   static_cast<int64_t>(index), size()));
    }
  }
  selection_ = std::move(selection);
}

bool StoreView::are_same(const SampleStore& one, const SampleStore& other) {
  if (&one == &other) return true;
  const auto* a = dynamic_cast<const StoreView*>(&one);
  const auto* b = dynamic_cast<const StoreView*>(&other);
  return a != nullptr && b != nullptr && a->selection_ == b->selection_ &&
         std::ranges::equal(a->parts_, b->parts_,
                            [](const auto& x, const auto& y) { return are_same(*x, *y); });
}

StoreView::Place StoreView::place_of(uint64_t index) const {
  if (selection_) return {0, (*selection_)[index]};
  const auto start = std::ranges::upper_bound(starts_, index) - 1;
  return {static_cast<size_t>(start - starts_.begin()), index - *start};
}

void StoreView::begin_pass() const {
  for (const auto& part : parts_) part->begin_pass();
}

bool StoreView::reads_are_cheap() const {
  return std::ranges::all_of(parts_, [](const auto& part) { return part->reads_are_cheap(); });
}

StoredSample behind_views(const SampleStore& store, uint64_t index) {
  const auto* view = dynamic_cast<const StoreView*>(&store);
  if (view == nullptr) return {&store, index};
  const StoreView::Place place = view->place_of(index);
  return behind_views(view->part(place.part), place.index);
}

}  // namespace stoker

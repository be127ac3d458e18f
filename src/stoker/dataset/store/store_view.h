#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "stoker/dataset/store/sample_store.h"

namespace stoker {

// Stores joined end to end, or a selection of their images.
class StoreView final : public SampleStore {
 public:
  // Which store holds an image, and where.
  struct Place {
    size_t part;
    uint64_t index;
  };

  explicit StoreView(std::vector<std::shared_ptr<const SampleStore>> parts);
  // Throws UsageError for an index that `whole` does not have.
  StoreView(std::shared_ptr<const SampleStore> whole, std::vector<uint64_t> selection);

  // Whether the two are the same store, or equal views of the same stores.
  static bool are_same(const SampleStore& one, const SampleStore& other);

  Place place_of(uint64_t index) const;
  const SampleStore& part(size_t number) const { return *parts_[number]; }

  uint64_t size() const override { return selection_ ? selection_->size() : starts_.back(); }
  void begin_pass() const override;
  bool reads_are_cheap() const override;
  std::string relative_path(uint64_t index) const override {
    return pass_on(&SampleStore::relative_path, index);
  }
  std::string name(uint64_t index) const override { return pass_on(&SampleStore::name, index); }
  std::string repair_hint(uint64_t index) const override {
    return pass_on(&SampleStore::repair_hint, index);
  }
  void read(uint64_t index, Bytes& out) const override { pass_on(&SampleStore::read, index, out); }
  std::optional<Extent> extent(uint64_t index) const override {
    return pass_on(&SampleStore::extent, index);
  }
  void finish_read(uint64_t index, Bytes& bytes) const override {
    pass_on(&SampleStore::finish_read, index, bytes);
  }
  Content content(uint64_t index, ByteView stored) const override {
    return pass_on(&SampleStore::content, index, stored);
  }

 private:
  // Calls the method on the store that holds the sample.
  template <class Result, class... Parameters, class... Arguments>
  Result pass_on(Result (SampleStore::*method)(uint64_t, Parameters...) const, uint64_t index,
                 Arguments&... arguments) const {
    const Place place = place_of(index);
    return (*parts_[place.part].*method)(place.index, arguments...);
  }

  std::vector<std::shared_ptr<const SampleStore>> parts_;
  std::vector<uint64_t> starts_ = {0};  // of each part, and the end of the last
  std::optional<std::vector<uint64_t>> selection_;
};

struct StoredSample {
  const SampleStore* store;
  uint64_t index;
};

// Finds the store that really holds a sample, behind any views, and the index there.
StoredSample behind_views(const SampleStore& store, uint64_t index);

}  // namespace stoker

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/record/field_choice.h"
#include "stoker/dataset/record/record_table.h"
#include "stoker/dataset/store/cacheable.h"

namespace stoker {

// Serves chosen fields of chosen rows of a table. An image alone comes as from any other store.
// Several members come as one bundle, whose content has the encoding kRecord.
class RecordStore final : public SampleStore, public Cacheable {
 public:
  struct Selection {
    // A sample is its image, and then its label, as far as each is set.
    std::optional<FieldRanks> image = {};
    std::optional<FieldRanks> label = {};
    // With neither, it is its members of these fields, or all its members.
    std::optional<FieldRanks> fields = {};
  };

  // `skipped` are the rows that are no samples, in ascending order.
  RecordStore(std::shared_ptr<const RecordTable> table, Selection selection,
              std::vector<uint64_t> skipped = {});

  const RecordTable& table() const { return *table_; }
  uint64_t row_of(uint64_t index) const;
  // Whether a sample's first member is an image that a dataset's transform gets.
  bool has_main_image() const { return selection_.image.has_value(); }
  bool gives_bundles() const { return !selection_.image || selection_.label; }
  bool selects(uint32_t field) const { return !selection_.fields || selection_.fields->has(field); }
  // The members that read() gives, in that order. Throws DataError if a chosen one is missing.
  Members members(uint64_t index) const;
  // A store of the same samples, with other fields.
  std::shared_ptr<const RecordStore> with(Selection selection) const;
  // Likewise with each one's first image alone.
  std::shared_ptr<const RecordStore> first_images() const;
  // Likewise with each one's label alone, for a store that reads labels.
  std::shared_ptr<const RecordStore> labels_alone() const;

  uint64_t size() const override { return table_->size() - samples_before_.size(); }
  std::string relative_path(uint64_t index) const override;
  std::string name(uint64_t index) const override;
  std::string repair_hint(uint64_t index) const override;
  void begin_pass() const override { table_->begin_pass(); }
  void read(uint64_t index, Bytes& out) const override;
  bool reads_are_cheap() const override { return table_->reads_are_cheap(); }
  std::optional<Extent> extent(uint64_t index) const override;
  void finish_read(uint64_t index, Bytes& bytes) const override;
  Content content(uint64_t index, ByteView stored) const override;

  uint64_t key(uint64_t index) const override;
  std::optional<uint64_t> version(uint64_t index) const override;
  bool versions_are_remote() const override { return table_->versions_are_remote(); }
  std::optional<uint64_t> read_version(uint64_t index, Bytes& out) const override;

 private:
  std::optional<Member> namesake(uint64_t row) const;
  void read_members(uint64_t index, Bytes& out, std::optional<uint64_t>* version) const;
  void seal(uint64_t row, const Members& members, const std::vector<MemberReader::Piece>& pieces,
            Bytes& bytes) const;

  const std::shared_ptr<const RecordTable> table_;
  const Selection selection_;
  const FieldRanks any_image_;
  std::vector<uint64_t> samples_before_;  // for each skipped row
};

}  // namespace stoker

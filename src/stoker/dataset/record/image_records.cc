#include "stoker/dataset/record/image_records.h"

#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/record/field_numbers.h"
#include "stoker/dataset/record/label_member.h"
#include "stoker/dataset/store/cacheable.h"

namespace stoker {
namespace {

class ImageRecords final : public RecordTable {
 public:
  ImageRecords(std::shared_ptr<const SampleStore> images, std::optional<Labels> labels)
      : images_(std::move(images)),
        versions_(dynamic_cast<const Cacheable*>(images_.get())),
        labels_(std::move(labels)) {
    numbers_.add_member("img", {});
    if (labels_) numbers_.add_member(label_member(*labels_, 0).extension, {});
    image_fields_.reserve(images_->size());
    std::string last_extension;
    uint16_t field = 0;
    for (uint64_t row = 0; row < images_->size(); ++row) {
      const std::string path = images_->relative_path(row);
      const std::string extension = path.substr(std::min(path.rfind('.'), path.size()));
      if (extension != last_extension) {
        last_extension = extension;
        const bool is_image = !extension.empty() && type_of_field(extension) == FieldType::kImage;
        field = is_image ? numbers_.add_member(extension.substr(1), images_->name(row)) : 0;
      }
      image_fields_.push_back(field);
    }
  }

  uint64_t size() const override { return images_->size(); }
  const Fields& fields() const override { return numbers_.fields(); }

  std::string key(uint64_t row) const override {
    std::string path = images_->relative_path(row);
    if (image_fields_[row] != 0) path.resize(path.rfind('.'));
    return path;
  }

  void members(uint64_t row, Members& out) const override {
    out = {{image_fields_[row], kImage, images_->extent(row).value_or(Extent())}};
    if (labels_) out.push_back({1, kLabel});
  }

  std::string path(uint64_t row, const Member& member) const override {
    return member.number == kImage ? images_->relative_path(row) : RecordTable::path(row, member);
  }

  std::string name(uint64_t row, const Member* /*member*/) const override {
    return images_->name(row);
  }
  std::string repair_hint(uint64_t row) const override { return images_->repair_hint(row); }
  void begin_pass() const override { images_->begin_pass(); }
  bool reads_are_cheap() const override { return images_->reads_are_cheap(); }

  void read(uint64_t row, const Member& member, Bytes& out) const override {
    if (member.number == kImage) return images_->read(row, out);
    out.reset(0);
    out.append(as_bytes(label_member(labels_.value(), row).content));
  }

  Content content(uint64_t row, const Member& member, ByteView stored) const override {
    return member.number == kImage ? images_->content(row, stored) : Content{stored};
  }

  uint64_t cache_key(uint64_t row) const override { return versions_->key(row); }
  bool has_versions() const override { return versions_ != nullptr; }
  bool versions_are_remote() const override { return versions_->versions_are_remote(); }

  std::optional<uint64_t> version(uint64_t row, const Member& member) const override {
    return member.number == kImage ? versions_->version(row) : hash64(labels_.value().row(row));
  }

  std::optional<uint64_t> read_version(uint64_t row, const Member& member,
                                       Bytes& out) const override {
    if (member.number == kImage) return versions_->read_version(row, out);
    return RecordTable::read_version(row, member, out);
  }

 private:
  static constexpr uint64_t kImage = 0;
  static constexpr uint64_t kLabel = 1;

  const std::shared_ptr<const SampleStore> images_;
  const Cacheable* versions_;  // may be null
  const std::optional<Labels> labels_;
  FieldNumbers numbers_;
  std::vector<uint16_t> image_fields_;
};

}  // namespace

std::shared_ptr<const RecordTable> records_of_images(std::shared_ptr<const SampleStore> images,
                                                     std::optional<Labels> labels) {
  return std::make_shared<const ImageRecords>(std::move(images), std::move(labels));
}

}  // namespace stoker

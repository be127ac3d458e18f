#include "stoker/dataset/decode/decode_record.h"

#include <utility>

#include "stoker/dataset/decode/decode_content.h"
#include "stoker/dataset/record/bundle.h"
#include "stoker/dataset/record/label_member.h"
#include "stoker/deferred/file_picture.h"
#include "stoker/image/exif.h"
#include "stoker/image/format.h"
#include "stoker/image/jpeg/tile_encoder.h"

namespace stoker {

OpenRecord::OpenRecord(const Content& content)
    : store_(*content.record.store),
      index_(content.record.index),
      members_(store_.members(index_)),
      contents_(split_bundle(content.bytes)) {
  ensure(contents_.size() == members_.size(), "a bundle of other members");
  if (content.cache_slot.cache != nullptr) fill_cache(content.cache_slot);
}

void OpenRecord::fill_cache(const CacheSlot& slot) {
  // The next epoch may have read the record before this epoch's decoder filled the slot.
  if (!slot.cache->read_slot(slot.index, slot.tag, own_)) {
    const auto is_jpeg = [this](size_t i) {
      return type_of(i) == FieldType::kImage && format_of(contents_[i].bytes) == Format::kJpeg;
    };
    size_t most = 0;
    for (size_t i = 0; i < contents_.size(); ++i) {
      const size_t size = contents_[i].bytes.size();
      most += is_jpeg(i) ? most_tile_bytes(size) : size + 64;
    }
    if (!slot.cache->has_room(slot.index, most)) return;
    std::vector<Bytes> tiles(contents_.size());
    for (size_t i = 0; i < contents_.size(); ++i) {
      if (!is_jpeg(i) || !encode_tiles(contents_[i].bytes, tiles[i])) continue;
      contents_[i] = {.bytes = tiles[i].view(), .orientation = orientation_of(contents_[i])};
    }
    own_ = bundle_of(contents_);
    slot.cache->fill_slot(slot.index, slot.tag, own_.view(), 1);
  }
  contents_ = split_bundle(own_.view());
}

const Content* OpenRecord::main_image() const {
  return store_.has_main_image() ? contents_.data() : nullptr;
}

const Content* OpenRecord::first_image() const {
  for (size_t i = 0; i < contents_.size(); ++i) {
    if (type_of(i) == FieldType::kImage) return &contents_[i];
  }
  return nullptr;
}

size_t OpenRecord::size() const {
  size_t sum = 0;
  for (const Content& content : contents_) sum += content.bytes.size();
  return sum;
}

Record OpenRecord::values(const RecordPlan& plan) const {
  Record record;
  if (!store_.has_main_image()) record.key = store_.table().key(store_.row_of(index_));
  for (size_t i = store_.has_main_image() ? 1 : 0; i < contents_.size(); ++i) {
    if (plan.checks) check_member(i);
    FieldValue& value = record.fields.emplace_back(FieldValue{members_[i].field});
    try {
      value.picture = picture_of(i);
      if (value.picture && plan.decodes) value.picture->pixels(Box::of(value.picture->size()));
    } catch (...) {
      std::rethrow_exception(
          with_image_name(std::current_exception(), name_of_member(i), store_.repair_hint(index_)));
    }
    if (value.picture) {
      value.orientation = orientation_under(plan.rule, orientation_of(contents_[i]));
    } else {
      value.bytes = Bytes(contents_[i].bytes);
    }
  }
  return record;
}

void OpenRecord::check() const {
  for (size_t i = 0; i < contents_.size(); ++i) check_member(i);
}

FieldType OpenRecord::type_of(size_t number) const {
  if (number == 0 && store_.has_main_image()) return FieldType::kImage;
  return store_.table().fields()[members_[number].field].type;
}

std::string OpenRecord::name_of_member(size_t number) const {
  return store_.table().name(store_.row_of(index_), &members_[number]);
}

void OpenRecord::check_member(size_t number) const {
  try {
    if (type_of(number) == FieldType::kImage) return check_content(contents_[number]);
    const std::string fault = fault_in_field(contents_[number].bytes, type_of(number));
    if (!fault.empty()) throw ImageError(fault);
  } catch (...) {
    std::rethrow_exception(with_image_name(std::current_exception(), name_of_member(number),
                                           store_.repair_hint(index_)));
  }
}

// Whether a file gives a picture must not depend on whether it has become tiles.
PicturePtr OpenRecord::picture_of(size_t number) const {
  if (type_of(number) != FieldType::kImage) return nullptr;
  const ByteView file = contents_[number].bytes;
  const Format format = format_of(file);
  if (format != Format::kJpeg && format != Format::kTiles) return nullptr;
  // The picture may outlive the store.
  deferred::OtherDecoder other = libjpeg_for(name_of_member(number), store_.repair_hint(index_));
  if (format == Format::kJpeg) return deferred::of_jpeg(file, nullptr, std::move(other)).picture;
  return deferred::of_file(std::make_shared<const Bytes>(file), std::move(other));
}

void check_content(const Content& content) {
  if (content.encoding == Content::Encoding::kRecord) return OpenRecord(content).check();
  read_and_discard(*open_content(content));
}

}  // namespace stoker

// From a bundle of members to the values of a sample's fields.
#pragma once

#include <string>
#include <vector>

#include "stoker/dataset/record/record_store.h"
#include "stoker/deferred/picture.h"
#include "stoker/image/pillow_rule.h"

namespace stoker {

struct FieldValue {
  uint32_t field = 0;  // its place among the fields of the sample's table
  // An image that is a JPEG of one or three channels, or tiles, shows its own channels here.
  PicturePtr picture = nullptr;
  int orientation = 1;  // of the picture, 1 to 8
  Bytes bytes = {};     // of anything else, as stored
};

// A sample's fields, but for an image that a dataset's transform has got.
struct Record {
  std::string key;  // only where the sample has no such image
  std::vector<FieldValue> fields;
};

struct RecordPlan {
  // Whether pictures get their pixels at once, and not from the thread that uses them.
  bool decodes = false;
  // Whether damage in any field is certain to be found.
  bool checks = false;
  PillowRule rule = kDefaultPillowRule;
};

// Takes apart a content whose encoding is kRecord. For one thread.
class OpenRecord {
 public:
  // Fills the content's cache slot, if it has one, with a bundle whose JPEGs are tiles. The
  // content's bytes must outlive the record.
  explicit OpenRecord(const Content& content);

  // The image that a dataset's transform gets, or null.
  const Content* main_image() const;
  // The main image, else the first one, or null.
  const Content* first_image() const;
  // The size of all members.
  size_t size() const;

  // These two throw a DataError that names the bad member, and DecoderError.
  Record values(const RecordPlan& plan) const;
  // Decodes every member to its end, and keeps nothing.
  void check() const;

  // The bytes that main_image() points into, unless those are the content's own.
  Bytes release() { return std::move(own_); }

 private:
  void fill_cache(const CacheSlot& slot);
  FieldType type_of(size_t number) const;
  std::string name_of_member(size_t number) const;
  void check_member(size_t number) const;
  PicturePtr picture_of(size_t number) const;

  const RecordStore& store_;
  const uint64_t index_;
  const Members members_;
  std::vector<Content> contents_;
  Bytes own_;
};

// Decodes any content to its end, to find damage. Throws ImageError, or what OpenRecord does.
void check_content(const Content& content);

}  // namespace stoker

#include "stoker/dataset/pack/pack_source.h"

#include <algorithm>
#include <utility>

#include "stoker/dataset/cache/cached_store.h"
#include "stoker/dataset/record/image_records.h"
#include "stoker/dataset/store/store_view.h"

namespace stoker {
namespace {

// A cache's bytes are no image file.
StoredSample original_of(const SampleStore& store, uint64_t index) {
  const StoredSample image = behind_views(store, index);
  const auto* cached = dynamic_cast<const CachedStore*>(image.store);
  return cached != nullptr ? behind_views(cached->source(), image.index) : image;
}

// A pack without fields gives these back as they were. It would convert other formats of images.
bool needs_no_field(const FieldInfo& field) {
  static const auto* const kPlain =
      new std::vector<std::string>{"jpg", "jpeg", "png", "webp", "cls"};
  return !field.is_column && std::ranges::find(*kPlain, field.name()) != kPlain->end();
}

bool are_all_minus_one(const Labels& labels) {
  return std::ranges::all_of(labels.rows(), [](uint8_t byte) { return byte == 0xff; });
}

}  // namespace

PackSource::PackSource(std::shared_ptr<const SampleStore> store, const Labels& labels,
                       PackContents contents)
    : store_(std::move(store)), contents_(std::move(contents)) {
  FieldNumbers numbers;
  bool has_records = false;
  bool has_fields = !contents_.has_label_table;
  Members members;
  for (uint64_t index = 0; index < size(); ++index) {
    const StoredSample place = original_of(*store_, index);
    const Part& part = part_of(*place.store, numbers);
    if (part.records == nullptr) continue;
    has_records = true;
    const Fields& own = part.table->fields();
    part.table->members(part.records->row_of(place.index), members);
    int images = 0;
    for (const Member& member : members) {
      if (!part.records->selects(member.field)) continue;
      images += own[member.field].type == FieldType::kImage ? 1 : 0;
      has_fields = has_fields || !needs_no_field(own[member.field]);
    }
    has_several_images_ = has_several_images_ || images > 1;
    has_fields = has_fields || images != 1;
  }
  if (!has_fields && !(has_records && are_all_minus_one(labels))) return;

  fields_ = numbers.fields();
  chosen_image_ = FieldRanks(fields_, contents_.image_field);
  if (contents_.labels.empty()) return;
  // As a column, so that a text such as "007" is never taken for a number.
  contents_.label_field = "label";
  while (FieldRanks(fields_, contents_.label_field).has_any()) contents_.label_field += '_';
  fields_.push_back({contents_.label_field, contents_.labels_type, true});
}

PackSource::Part& PackSource::part_of(const SampleStore& store, FieldNumbers& numbers) {
  const auto [place, is_new] = parts_.try_emplace(&store);
  Part& part = place->second;
  if (!is_new) return part;
  const auto* records = dynamic_cast<const RecordStore*>(&store);
  if (records != nullptr && records->table().has_own_fields()) {
    part = {&records->table(), records};
  } else {
    part.adapter = records_of_images({store_, &store}, std::nullopt);
    part.table = part.adapter.get();
  }
  const Fields& own = part.table->fields();
  for (uint32_t field = 0; field < own.size(); ++field) {
    const bool is_kept = part.records == nullptr || part.records->selects(field);
    part.fields.push_back(is_kept ? numbers.add(own[field], store.name(0)) : 0);
  }
  return part;
}

NameTable PackSource::names() const {
  NameTable names;
  for (uint64_t index = 0; index < size(); ++index) {
    if (fields_.empty()) {
      names.add(store_->relative_path(index));
    } else {
      const Sample one = sample(index);
      names.add(one.table.key(one.row));
    }
  }
  return names;
}

PackSource::Sample PackSource::sample(uint64_t index) const {
  const StoredSample place = original_of(*store_, index);
  const Part& part = parts_.at(place.store);
  const uint64_t row = part.records != nullptr ? part.records->row_of(place.index) : place.index;
  Sample result = {*part.table, row, {}, {}};
  part.table->members(row, result.members);
  std::erase_if(result.members, [&](const Member& member) {
    if (fields_.empty()) return part.table->fields()[member.field].type != FieldType::kImage;
    return part.records != nullptr && !part.records->selects(member.field);
  });
  Members renumbered = result.members;
  for (Member& member : renumbered) {
    result.fields.push_back(fields_.empty() ? 0 : part.fields[member.field]);
    member.field = result.fields.back();
  }
  if (const Member* image = chosen_image_.pick(renumbered)) {
    result.chosen = static_cast<size_t>(image - renumbered.data());
  }
  return result;
}

}  // namespace stoker

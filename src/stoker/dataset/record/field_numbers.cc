#include "stoker/dataset/record/field_numbers.h"

#include <fmt/format.h>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {

uint16_t FieldNumbers::add(const FieldInfo& field, std::string_view place) {
  const auto next = static_cast<uint16_t>(fields_.size());
  const uint16_t number =
      field.is_column
          ? columns_.try_emplace({field.spelling, field.type, field.mode}, next).first->second
          : members_.try_emplace(field.spelling, next).first->second;
  if (number == kMostFields) {
    throw DataError(fmt::format(
        "{} has over {} different fields, such as \"{}\". A field is all of a name after its first "
        "dot.\nRename the files, so that each sample's key has no dot.",
        place, kMostFields, printable(field.spelling)));
  }
  if (number == next) fields_.push_back(field);
  if (fields_[number].classes != field.classes) {
    throw DataError(fmt::format(
        "{} has other classes in its column \"{}\" than the files before it, so its labels mean "
        "something else.\nOpen it as a dataset of its own.",
        place, printable(field.spelling)));
  }
  return number;
}

uint16_t FieldNumbers::add_member(std::string_view spelling, std::string_view place) {
  const auto known = members_.find(spelling);
  return known != members_.end() && known->second < kMostFields
             ? known->second
             : add(FieldInfo::of_member(spelling), place);
}

}  // namespace stoker

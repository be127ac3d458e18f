#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "stoker/dataset/record/field_info.h"

namespace stoker {

// Numbers fields in the order in which they turn up.
class FieldNumbers {
 public:
  static constexpr size_t kMostFields = 16'000;

  // `place` is the printable name of what has the field. Throws DataError past kMostFields, and for
  // a column whose classes differ from those that it had before.
  uint16_t add(const FieldInfo& field, std::string_view place);
  // Like add(FieldInfo::of_member(spelling), place), and quicker.
  uint16_t add_member(std::string_view spelling, std::string_view place);

  const Fields& fields() const { return fields_; }

 private:
  Fields fields_;
  std::map<std::string, uint16_t, std::less<>> members_;
  std::map<std::tuple<std::string, FieldType, std::string>, uint16_t> columns_;
};

}  // namespace stoker

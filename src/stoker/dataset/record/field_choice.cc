#include "stoker/dataset/record/field_choice.h"

#include <algorithm>

#include "stoker/text/strings.h"

namespace stoker {

FieldRanks::FieldRanks(const Fields& fields, std::string_view choices)
    : ranks_(fields.size(), kUnwanted) {
  const std::vector<std::string_view> names = split(choices, ';');
  for (size_t field = 0; field < fields.size(); ++field) {
    const std::string own = fields[field].name();
    const auto found = std::ranges::find_if(names, [&](std::string_view name) {
      if (fields[field].is_column) return name == own;
      return lower_case(name.substr(name.starts_with('.') ? 1 : 0)) == own;
    });
    if (found != names.end()) ranks_[field] = static_cast<size_t>(found - names.begin());
  }
}

FieldRanks FieldRanks::for_image(const Fields& fields, const FieldChoice& choice) {
  FieldRanks result(fields, choice.image.empty() ? kImageFields : choice.image);
  for (size_t field = 0; choice.image.empty() && field < fields.size(); ++field) {
    if (!fields[field].is_column) continue;
    result.ranks_[field] = fields[field].type == FieldType::kImage ? 0 : kUnwanted;
  }
  return result;
}

FieldRanks FieldRanks::for_label(const Fields& fields, const FieldChoice& choice) {
  if (!choice.has_labels) return {};
  if (!choice.label.empty()) return {fields, choice.label_fields()};
  if (std::ranges::none_of(fields, &FieldInfo::is_column)) return {fields, "cls"};
  FieldRanks result(fields, "label;labels;cls");
  const auto has_classes = [](const FieldInfo& field) { return !field.classes.empty(); };
  if (!result.has_any() && std::ranges::count_if(fields, has_classes) == 1) {
    result.ranks_[std::ranges::find_if(fields, has_classes) - fields.begin()] = 0;
  }
  return result;
}

FieldRanks FieldRanks::for_any_image(const Fields& fields) {
  FieldRanks result;
  for (const FieldInfo& field : fields) {
    result.ranks_.push_back(field.type == FieldType::kImage ? 0 : kUnwanted);
  }
  return result;
}

bool FieldRanks::has_any() const {
  return std::ranges::any_of(ranks_, [](size_t rank) { return rank != kUnwanted; });
}

FieldRanks FieldRanks::others(const Fields& fields) const {
  FieldRanks result;
  for (uint32_t field = 0; field < fields.size(); ++field) {
    result.ranks_.push_back(has(field) ? kUnwanted : 0);
  }
  return result;
}

const Member* FieldRanks::pick(const Members& members) const {
  const Member* best = nullptr;
  for (const Member& member : members) {
    if (has(member.field) && (best == nullptr || ranks_[member.field] < ranks_[best->field])) {
      best = &member;
    }
  }
  return best;
}

}  // namespace stoker

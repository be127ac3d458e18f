#include "stoker/dataset/record/field_info.h"

#include <algorithm>
#include <array>
#include <utility>

#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

bool is_among(std::string_view extension, std::string_view choices) {
  const std::vector<std::string_view> all = split(choices, ';');
  return std::ranges::find(all, extension) != all.end();
}

std::string last_extension(std::string_view name) {
  return lower_case(name.substr(name.rfind('.') + 1));
}

}  // namespace

std::string_view name_of(FieldType type) {
  constexpr std::array<std::string_view, kFieldTypes> kNames = {
      "bytes", "image", "text", "integer", "json", "array", "arrays", "value"};
  return kNames[static_cast<size_t>(type)];
}

FieldType type_of_field(std::string_view spelling) {
  constexpr std::pair<FieldType, std::string_view> kExtensions[] = {
      {FieldType::kImage, kImageFields},
      {FieldType::kImage, "jfif;jpe;apng"},
      {FieldType::kText, "txt;text;transcript"},
      {FieldType::kInteger, "cls;cls2;index;inx;id"},
      {FieldType::kJson, "json;jsn"},
      {FieldType::kArray, "npy"},
      {FieldType::kArrays, "npz"}};
  const std::string extension = last_extension(spelling);
  for (const auto& [type, extensions] : kExtensions) {
    if (is_among(extension, extensions)) return type;
  }
  return FieldType::kBytes;
}

FieldInfo FieldInfo::of_member(std::string_view spelling) {
  return {std::string(spelling), type_of_field(spelling)};
}

std::string FieldInfo::name() const { return is_column ? spelling : lower_case(spelling); }

bool is_ignored_member(std::string_view path) {
  const std::string_view top = path.substr(0, path.find('/'));
  if (top.size() >= 4 && top.starts_with("__") && top.ends_with("__")) return true;
  return std::ranges::any_of(split(path, '/'), [](std::string_view part) {
    return (part.starts_with('.') && part != "." && part != "..") || part == "__MACOSX" ||
           part == "Thumbs.db" || part == "desktop.ini";
  });
}

bool looks_like_image(std::string_view path) {
  return path.find('.') != std::string_view::npos && is_among(last_extension(path), kImageFields) &&
         !is_ignored_member(path);
}

std::string list_of_fields(const Fields& fields) {
  constexpr size_t kMostShown = 30;
  std::vector<std::string> names;
  for (const FieldInfo& field : fields) {
    if (names.size() < kMostShown) add_once(names, printable(field.name()));
  }
  return joined(names, ", ");
}

}  // namespace stoker

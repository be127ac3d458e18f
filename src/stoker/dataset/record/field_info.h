// The named parts of a sample, and WebDataset's conventions for their names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// How a field's bytes are decoded. Packs store these by name, and kept indexes by number.
enum class FieldType : uint8_t {
  kBytes,
  kImage,
  kText,
  kInteger,  // in decimal
  kJson,
  kArray,   // NumPy's .npy
  kArrays,  // NumPy's .npz
  kValue,   // JSON with tags for what JSON lacks (docs/formats/pack.md)
};
constexpr int kFieldTypes = 8;

// "image", "text" and so on.
std::string_view name_of(FieldType type);

// The type that a member's field stands for, by its last extension: "seg.png" is an image.
FieldType type_of_field(std::string_view spelling);

struct FieldInfo {
  // The field of a member or file whose name ends in a dot and `spelling`.
  static FieldInfo of_member(std::string_view spelling);

  // What users call it. A member's field ignores case, and a column does not.
  std::string name() const;
  bool operator==(const FieldInfo&) const = default;

  std::string spelling;
  FieldType type = FieldType::kBytes;
  // Whether it is a column of a table. A sample that lacks it then has a null there.
  bool is_column = false;
  std::vector<std::string> classes = {};  // the names that its numbers stand for, if known
  std::string mode = {};                  // Pillow's mode that its images are to get, if any
};

using Fields = std::vector<FieldInfo>;

// The fields that are taken for a sample's image unless the user chooses, in order of preference.
constexpr std::string_view kImageFields =
    "jpg;jpeg;png;webp;bmp;ppm;pgm;pbm;pnm;tif;tiff;gif;avif;img;image;tiles";

// Hidden files and folders, what desktops leave behind, and WebDataset's own __names__.
bool is_ignored_member(std::string_view path);

// Whether a member or file of this name may be a sample's image, under some choice of fields.
bool looks_like_image(std::string_view path);

// For a message: "jpg, txt, json". A long list is cut.
std::string list_of_fields(const Fields& fields);

}  // namespace stoker

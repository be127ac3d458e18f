// How a tar's members become samples. The order and the labels decide users' batches: they never
// change (docs/reference/datasets.md).
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset/tar/tar_index.h"
#include "stoker/storage/read_only_file_system.h"

namespace stoker {

// A field is a member's name after its first dot, in any case. "jpg;png" takes the first that a
// sample has.
struct TarFields {
  std::string image;  // if empty, the one that is an image's extension
  // "json:key" is a value inside a JSON object. If empty: "cls", unless the tar holds only images.
  std::string label;
  bool has_labels = true;
};

struct TarScan {
  // With problems, it has the images that were found, and perhaps fewer labels.
  TarIndex index;
  std::vector<std::string> problems;  // printable: a sentence that names the tar, and a next step
};

// Whether a member or file of this name may be a sample's image, under some choice of fields.
bool looks_like_image(std::string_view name);

// `on_member` is called often, and may throw anything but a DataError to cancel. Throws IoError.
TarScan scan_tar(const ReadableFile& file, const std::string& path, const TarFields& fields,
                 const std::function<void()>& on_member);

}  // namespace stoker

#pragma once

#include <memory>
#include <optional>

#include "stoker/dataset/record/record_table.h"
#include "stoker/dataset/store/labels.h"

namespace stoker {

// A store of single images as records. An image's field is the extension of its path, or "img" if
// that is no image's. With `labels`, each record also has its label, as label_member() gives it.
// `images` has no cache.
std::shared_ptr<const RecordTable> records_of_images(std::shared_ptr<const SampleStore> images,
                                                     std::optional<Labels> labels);

}  // namespace stoker

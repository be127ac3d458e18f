#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bindings.h"
#include "stoker/loader/dataset.h"

namespace stoker {

// A dataset without its transform, which Python may replace at any time.
struct Catalog {
  // Native threads may outlive the interpreter, so the result must own no Python object.
  Dataset with(const Compose& transform) const {
    return {store, labels, std::make_shared<const Compose>(transform)};
  }

  std::shared_ptr<const ImageStore> store;
  Labels labels;
  std::vector<std::string> classes = {};
  // Empty unless the store is a pack; else it is a FileStore.
  std::string pack_path = {};
  // Computed when first asked for.
  std::optional<uint64_t> identity = std::nullopt;
};

// Any number of rows of `labels`, as an array.
nb::object wrap_labels(const Labels& labels, Bytes rows);

}  // namespace stoker

#pragma once

#include <cstdint>

#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/name_table.h"
#include "stoker/dataset/store/sample_store.h"

namespace stoker {

// Tells datasets apart by their count, relative paths and labels, so it is equal for a folder and
// its pack, wherever they lie. Reads no image. Packs and saved positions hold it: it never changes.
uint64_t identity_of(const SampleStore& store, const Labels& labels);
uint64_t identity_of(const NameTable& relative_paths, const Labels& labels);

}  // namespace stoker

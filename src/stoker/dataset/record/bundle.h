// Several members of a sample as one byte string, so that whatever reads ahead, caches or relays
// one image does the same for a whole record. A bundle is the members' bytes, a row of 16 bytes for
// each, and their count.
#pragma once

#include <vector>

#include "stoker/dataset/store/content.h"

namespace stoker {

// Makes a bundle of `bytes`, within which each of the contents lies. That ends their validity.
void seal_bundle(Bytes& bytes, const std::vector<Content>& contents);

// Makes a bundle of copies of the contents.
Bytes bundle_of(const std::vector<Content>& contents);

// The contents point into `bundle`. Throws DataError for other bytes than those of a bundle.
std::vector<Content> split_bundle(ByteView bundle);

}  // namespace stoker

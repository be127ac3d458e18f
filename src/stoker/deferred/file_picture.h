// Pictures of files, which decode only the part that is used.
#pragma once

#include <functional>

#include "stoker/deferred/picture.h"
#include "stoker/storage/sample_cache.h"

namespace stoker::deferred {

// Decodes a JPEG whose scan has turned out to be irregular, to its stored channels. It may throw.
using OtherDecoder = std::function<Image(ByteView file)>;

// A picture of tiles, or of a JPEG that open_whole_jpeg() takes; null for any other file. It shows
// the file's own channels. Without `other`, an irregular scan throws ImageError.
PicturePtr of_file(std::shared_ptr<const Bytes> file, OtherDecoder other);

struct OpenedJpeg {
  PicturePtr picture;  // null if the file may be damaged, or is of a kind that only libjpeg reads
  bool was_cached = false;
};

// Like of_file(), but it also takes a progressive JPEG, and uses a cache if there is one. The cache
// files tiles under the hash of their JPEG, so it cannot serve old content.
OpenedJpeg of_jpeg(ByteView file, SampleCache* cache, OtherDecoder other);

}  // namespace stoker::deferred

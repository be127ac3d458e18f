// The bytes of one field of a sample, with what is known about them from outside.
#pragma once

#include <cstdint>
#include <optional>

#include "stoker/base/bytes.h"
#include "stoker/image/geometry.h"

namespace stoker {

// How bare 8-bit pixels lie in memory, with no gaps between rows.
struct PixelLayout {
  Size size;
  int channels = 3;
  // Whether each channel is a plane of its own, as in CIFAR's files. If not, pixels are packed.
  bool planar = false;
};

// The cache behind a CacheSlot. `index` and `tag` are the slot's. Any thread may call it.
class SlotCache {
 public:
  // Replaces `out` with the slot's bytes. False if no thread has filled the slot yet.
  virtual bool read_slot(uint64_t index, uint64_t tag, Bytes& out) const = 0;
  // Whether the cache has room for `size` bytes in the slot. If not, it notes that it is full.
  virtual bool has_room(uint64_t index, uint64_t size) const = 0;
  virtual void fill_slot(uint64_t index, uint64_t tag, ByteView bytes, int orientation) const = 0;

 protected:
  ~SlotCache() = default;
};

// The place in a cache for content that the cache lacked. The decoder fills it, because only the
// decoder can tell whether the content is sound, and can turn it into tiles.
struct CacheSlot {
  const SlotCache* cache = nullptr;  // null if the content is not to be cached
  uint64_t index = 0;
  uint64_t tag = 0;
};

class RecordStore;

// The sample that a bundle holds the members of.
struct RecordOrigin {
  const RecordStore* store = nullptr;
  uint64_t index = 0;
};

// Owns nothing. `Content{bytes}` is a file about which nothing else is known.
struct Content {
  enum class Encoding : uint8_t {
    kFile,     // a file, whose first bytes tell its format
    kRawFile,  // a PGM or PPM file from to_raw(), which keeps its number of channels
    kPixels,   // bare pixels, as `layout` describes them
    kRecord,   // a bundle of the members that `record` has, which OpenRecord takes apart
  };

  ByteView bytes;
  Encoding encoding = Encoding::kFile;
  PixelLayout layout = {};
  // What exif_orientation() found in the original file, if `bytes` may have lost that file's EXIF.
  std::optional<int> orientation = {};
  CacheSlot cache_slot = {};
  RecordOrigin record = {};
};

}  // namespace stoker

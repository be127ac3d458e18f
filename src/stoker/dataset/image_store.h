#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"
#include "stoker/image/exif.h"
#include "stoker/image/source.h"

namespace stoker {

// The largest image file that is read: 1 GiB.
constexpr uint64_t kMaxImageBytes = uint64_t{1} << 30;

// Numbered images, wherever they lie. Immutable; any thread may call any method, also in a forked
// child. Every index is below size(). Getting an image takes two steps, so that waiting for
// storage and decoding can have threads of their own.
class ImageStore {
 public:
  virtual ~ImageStore() = default;

  virtual uint64_t size() const = 0;

  // The path under the dataset's root, as the file system spells it. A pack keeps it.
  virtual std::string relative_path(uint64_t index) const = 0;
  // Printable, for messages: where the user finds the image.
  virtual std::string name(uint64_t index) const = 0;

  // Replaces `out` with the image's stored bytes. Only I/O, which may block for long. Throws
  // IoError, or DataError for a file of an impossible size; both name the file.
  virtual void read(uint64_t index, Bytes& out) const = 0;
  // Whether read() opens no file as a rule, and so is a mere copy while the page cache holds the
  // bytes: cheap enough for a decoding thread.
  virtual bool reads_are_cheap() const = 0;

  // Throws DataError if the store can tell that what read() gave is not what was stored.
  virtual void check(uint64_t /*index*/, ByteView /*bytes*/) const {}
  // The EXIF orientation, 1 to 8, of the image that read() gave.
  virtual int orientation(uint64_t /*index*/, ByteView bytes) const {
    return exif_orientation(bytes);
  }

  // Checks what read() gave and opens it. Only computation. `bytes` must outlive the source.
  // Throws a DataError that names the file.
  virtual std::unique_ptr<Source> open(uint64_t index, ByteView bytes) const = 0;
  // For an error that the source throws later: the same with the file's name and a next step.
  virtual DataError explain(uint64_t index, const ImageError& error) const = 0;
};

}  // namespace stoker

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"
#include "stoker/image/exif.h"
#include "stoker/image/source.h"

namespace stoker {

// The largest image file that is read: 1 GiB.
constexpr uint64_t kMaxImageBytes = uint64_t{1} << 30;

// Numbered files that each hold many images. Any thread may call it.
class ShardFiles {
 public:
  // As ReadableFile::read, in one request. Throws as SampleStore::read does.
  virtual size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const = 0;

 protected:
  ~ShardFiles() = default;
};

// Where an image's stored bytes lie.
struct Extent {
  const ShardFiles* files = nullptr;  // lives as long as the store
  uint64_t shard = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Numbered images, wherever they lie. Immutable; any thread may call any method, also in a forked
// child. Every index is below size(). Getting an image takes two steps, so that waiting for
// storage and decoding can have threads of their own.
class SampleStore {
 public:
  virtual ~SampleStore() = default;

  virtual uint64_t size() const = 0;

  // The path under the dataset's root, as the file system spells it. A pack keeps it.
  virtual std::string relative_path(uint64_t index) const = 0;
  // Printable, for messages: where the user finds the image.
  virtual std::string name(uint64_t index) const = 0;

  // Says that a pass over the images begins, so that what the store has checked of its files is
  // checked again when they are next read. Quick, with no I/O.
  virtual void begin_pass() const {}

  // Replaces `out` with the image's stored bytes. Only I/O, which may block for long. Throws
  // IoError, or DataError for a file of an impossible size; both name the file.
  virtual void read(uint64_t index, Bytes& out) const = 0;
  // Whether read() opens no file as a rule, and so is a mere copy while the page cache holds the
  // bytes: cheap enough for a decoding thread.
  virtual bool reads_are_cheap() const = 0;

  // Lets one request read a run of neighbours. Quick, with no I/O. Nothing for an image that only
  // read() can get, such as one with a file of its own.
  virtual std::optional<Extent> extent(uint64_t /*index*/) const { return std::nullopt; }
  // Turns the bytes of extent(index) into what read() would have given, and throws as it does.
  virtual void finish_read(uint64_t /*index*/, Bytes& /*bytes*/) const {}

  // Throws DataError if the store can tell that what read() gave is not what was stored.
  virtual void check(uint64_t /*index*/, ByteView /*bytes*/) const {}
  // What exif_orientation() finds in the original of the image that read() gave.
  virtual int orientation(uint64_t /*index*/, ByteView bytes) const {
    return exif_orientation(bytes);
  }

  // Checks what read() gave and opens it. Only computation. `bytes` must outlive the source.
  // Throws a DataError that names the file. By default the bytes are an image file.
  virtual std::unique_ptr<Source> open(uint64_t index, ByteView bytes) const;
  // For an error that the source throws later: the same with the file's name and a next step.
  virtual DataError explain(uint64_t index, const ImageError& error) const = 0;
};

}  // namespace stoker

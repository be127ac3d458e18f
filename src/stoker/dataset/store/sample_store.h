#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"
#include "stoker/dataset/store/content.h"

namespace stoker {

// The largest file or field that is read: 1 GiB.
constexpr uint64_t kMaxFieldBytes = uint64_t{1} << 30;

// Numbered files that each hold many samples. Any thread may call it.
class ShardFiles {
 public:
  // Like ReadableFile::read(), in one request. Throws as SampleStore::read() does.
  virtual size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const = 0;

 protected:
  ~ShardFiles() = default;
};

// Where the stored bytes of a sample lie in a shard.
struct Extent {
  const ShardFiles* files = nullptr;  // lives as long as the store
  uint64_t shard = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Gives the bytes of each sample, and decodes nothing. Immutable; any thread may call any method,
// also in a forked child. Every index is below size().
//
// Getting a sample takes two steps, so that each can have threads of its own: read() waits for
// storage, and content() checks what was read.
class SampleStore {
 public:
  virtual ~SampleStore() = default;

  virtual uint64_t size() const = 0;

  // The sample's path under the dataset's root, as the file system spells it. A pack keeps it.
  virtual std::string relative_path(uint64_t index) const = 0;

  // Where the user finds the sample. Printable, for messages.
  virtual std::string name(uint64_t index) const = 0;

  // A sentence that tells the user what to do if the sample's content is bad. May be empty.
  virtual std::string repair_hint(uint64_t /*index*/) const { return {}; }

  // Says that a pass over the samples begins, so that the store checks its files for changes when
  // it next reads them. Does no I/O.
  virtual void begin_pass() const {}

  // Replaces `out` with the sample as it is stored. Does only I/O, which may block for long. Throws
  // IoError, or DataError for a file of an impossible size; both name the file.
  virtual void read(uint64_t index, Bytes& out) const = 0;

  // Whether read() usually opens no file. It is then only a copy while the page cache holds the
  // bytes, which is cheap enough for a decoding thread.
  virtual bool reads_are_cheap() const = 0;

  // Where the sample lies, so that one request can read it with its neighbours. Does no I/O.
  // Nothing for a sample that only read() can get, such as one with a file of its own.
  virtual std::optional<Extent> extent(uint64_t /*index*/) const { return std::nullopt; }

  // Turns the bytes of an extent() into what read() would have given, and throws as read() does.
  virtual void finish_read(uint64_t /*index*/, Bytes& /*bytes*/) const {}

  // The sample's content, from the bytes that read() gave. It is valid while `stored` and the store
  // are. Does no I/O. Throws a DataError that names the file if the store can tell that the bytes
  // are bad, as by a checksum.
  virtual Content content(uint64_t /*index*/, ByteView stored) const { return {stored}; }
};

}  // namespace stoker

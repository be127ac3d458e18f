// Byte strings on a local disk, shared by all processes of a user (docs/formats/cache.md).
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/base/clock.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// Holds one entry for each key, and never evicts. The table of keys stays on the disk, so opening
// takes no time and no memory. Readers take no lock and trust nothing but an entry's checksum: once
// the cache is open, a fault of the disk is only a miss. Any thread may call it, also in a forked
// child.
class SampleCache {
 public:
  // Where an entry lies, or did.
  enum class Place : uint64_t { kNowhere = 0 };

  // Opens the cache in the user's own part of the absolute folder `cache`. Without a budget it
  // takes up to four fifths of the room that the disk has for it. Throws IoError. `files` must
  // outlive the cache.
  SampleCache(FileSystem& files, const std::string& cache, std::optional<uint64_t> budget);

  Place find(uint64_t key) const;
  // Replaces `out` with the entry's content, and returns the `extra` byte that was put with it. If
  // no whole entry with this tag lies at `place`, returns nothing and may leave anything in `out`.
  std::optional<uint8_t> read(Place place, uint64_t tag, Bytes& out) const;

  // Whether put() is worth the trouble for up to `size` bytes.
  bool has_room(uint64_t key, uint64_t size) const;
  // Supersedes the key's entry. `tag` must tell the content from any other, of any key.
  Place put(uint64_t key, uint64_t tag, ByteView content, uint8_t extra);

  // The budget and the space in use are in bytes, for all processes together.
  uint64_t budget() const { return budget_; }
  uint64_t used() const;

 private:
  struct Header;
  struct Probe;

  // Nothing if the files are new, or damaged as a whole.
  std::optional<Header> read_header() const;
  Probe probe(uint64_t key) const;
  bool fits(const Header& header, const Probe& probe, uint64_t size) const;
  // Takes the lock for writing. Null if another process holds it for too long.
  std::unique_ptr<FileLock> lock();
  // These need the lock.
  Place reserve(uint64_t key, uint64_t size);
  Header start_afresh();
  void write_header(Header header);

  FileSystem& files_;
  const std::string folder_;
  const std::unique_ptr<SharedFile> table_;
  const std::unique_ptr<SharedFile> data_;
  uint64_t budget_;
  std::atomic<bool> lock_is_stuck_ = false;
  std::atomic<Clock::time_point> rests_until_ = {};  // after a failed write
};

}  // namespace stoker

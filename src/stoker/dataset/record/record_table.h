// Samples that consist of members, one for each of their fields. Tars, tables, packs and folders
// implement this, and a RecordStore serves any of them to a loader.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stoker/dataset/record/field_info.h"
#include "stoker/dataset/store/sample_store.h"

namespace stoker {

struct Member {
  uint32_t field = 0;   // its place in fields()
  uint64_t number = 0;  // by which its table knows it
  Extent extent = {};   // with no `files` if only RecordTable::read() can get it
};

using Members = std::vector<Member>;

// What is known of records without any I/O. Immutable; any thread may call it, also in a forked
// child. Every row is below size().
class RecordIndex {
 public:
  virtual ~RecordIndex() = default;

  virtual uint64_t size() const = 0;
  virtual const Fields& fields() const = 0;
  // What the names of the row's members begin with.
  virtual std::string key(uint64_t row) const = 0;
  // Replaces `out` with the row's members, in their stored order.
  virtual void members(uint64_t row, Members& out) const = 0;

  // The member's path under the dataset's root, as its source spells it.
  virtual std::string path(uint64_t row, const Member& member) const {
    return key(row) + '.' + fields()[member.field].spelling;
  }
};

// The methods are as those of SampleStore and Cacheable, for one member.
class RecordTable : public RecordIndex {
 public:
  // False where each row is only an image, whose field has no name.
  virtual bool has_own_fields() const { return true; }

  // Without a member, it names the whole row.
  virtual std::string name(uint64_t row, const Member* member) const = 0;
  virtual std::string repair_hint(uint64_t row) const = 0;

  virtual void begin_pass() const {}
  virtual bool reads_are_cheap() const = 0;
  virtual void read(uint64_t row, const Member& member, Bytes& out) const = 0;
  virtual Content content(uint64_t /*row*/, const Member& /*member*/, ByteView stored) const {
    return {stored};
  }

  virtual uint64_t cache_key(uint64_t row) const = 0;
  virtual bool has_versions() const { return true; }
  virtual bool versions_are_remote() const { return false; }
  virtual std::optional<uint64_t> version(uint64_t row, const Member& member) const = 0;
  virtual std::optional<uint64_t> read_version(uint64_t row, const Member& member,
                                               Bytes& out) const {
    read(row, member, out);
    return version(row, member);
  }
};

// Gets some members of one row, with one request for those that are neighbours in a shard.
class MemberReader {
 public:
  struct Piece {
    size_t offset = 0;
    size_t size = 0;
  };

  // `table` and `members` must outlive it.
  MemberReader(const RecordTable& table, uint64_t row, std::span<const Member> members);

  // The span of a shard that holds every member with an extent, unless they lie far apart.
  const std::optional<Extent>& extent() const { return extent_; }

  // Replaces `out` with the members' bytes, and returns where each lies. With `version`, it also
  // sets that to the version of what it read.
  std::vector<Piece> read(Bytes& out, std::optional<uint64_t>* version = nullptr) const;
  // Like read(), where `bytes` already holds the extent().
  std::vector<Piece> read_rest(Bytes& bytes) const { return complete(bytes, true, nullptr); }

  // The members' joint version as of now.
  std::optional<uint64_t> version() const;

 private:
  std::vector<Piece> complete(Bytes& bytes, bool has_extent,
                              std::optional<uint64_t>* version) const;

  const RecordTable& table_;
  uint64_t row_;
  std::span<const Member> members_;
  std::optional<Extent> extent_;
};

}  // namespace stoker

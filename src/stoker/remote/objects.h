// Objects in buckets and files on web servers. Every function asks the server. Any thread may call
// them, also in a forked child. They throw an IoError that names the URL, and UsageError for wrong
// settings.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/remote/s3_reply.h"

namespace stoker {

// A page of 1,000 of the longest keys, each byte written as %XX, takes under 4 MB.
constexpr uint64_t kMaxListingPageBytes = uint64_t{16} << 20;
// A server that ignores ranges sends the whole file for each read, which is borne up to this size.
constexpr uint64_t kMaxBytesWithoutRanges = uint64_t{16} << 20;

// Tells one content of an object from another.
struct ObjectVersion {
  uint64_t size = 0;
  // A hash of the ETag, or else of the time of the last change. If the server gives neither, it is
  // a number of this run, so that nothing that was kept under it is trusted in another.
  uint64_t tag = 0;

  bool operator==(const ObjectVersion&) const = default;
};

// Nothing if the listing gave no ETag.
std::optional<ObjectVersion> version_of(const ListedName& object);

enum class IfMissing : uint8_t { kNothing, kThrow };
std::optional<ObjectVersion> look_up_object(const std::string& url, IfMissing if_missing);

// Replaces `out` with the whole object, in one request. Nothing if it is larger than `max_size`.
std::optional<ObjectVersion> fetch_object(const std::string& url, uint64_t max_size, Bytes& out);

// Fills `out`, which lies within that version of the object. False if the object has another
// version by now; `out` may then hold anything.
bool fetch_range(const std::string& url, const ObjectVersion& version, uint64_t offset,
                 std::span<uint8_t> out);

// One page of the names directly under a folder of a bucket. `token` is empty for the first.
ListingPage list_objects(const std::string& folder, const std::string& token, int most = 1000);

}  // namespace stoker

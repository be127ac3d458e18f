// The XML in S3's replies. These are pure functions, and throw only std::bad_alloc.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

struct ListedName {
  // Under the listed prefix. It holds no zero byte, and no slash unless it is "/", which stands for
  // the keys that have two slashes in a row there.
  std::string name;
  bool is_folder = false;
  uint64_t size = 0;
  std::string etag = {};
};

struct ListingPage {
  std::vector<ListedName> names;
  // Whether a key is the prefix itself, by which consoles mark a folder.
  bool has_marker = false;
  std::string next_token;  // empty on the last page
};

// Parses a reply of ListObjectsV2 for `prefix`, with the delimiter "/". Nothing if it is anything
// else, or not whole.
std::optional<ListingPage> parse_listing(std::string_view xml, std::string_view prefix);

// The other elements of an error may quote the request, with its credentials.
struct S3Error {
  std::string code;    // such as "NoSuchKey"; only letters and digits
  std::string region;  // that the server expects
};

// Each part is empty if the text lacks it.
S3Error parse_s3_error(std::string_view xml);

}  // namespace stoker

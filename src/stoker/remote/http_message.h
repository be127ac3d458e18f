// A request and its reply, as the rest of Stoker sees them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/remote/network_settings.h"

namespace stoker {

constexpr size_t kMaxHeaderBytes = size_t{256} << 10;
// The rest of a reply that is no success is dropped.
constexpr size_t kMaxErrorBytes = size_t{64} << 10;

struct HttpRequest {
  std::string url;  // encoded, and sent as it is
  bool is_head = false;
  std::string range = {};  // "first-last", or empty for everything
  uint64_t max_body = 0;
  // Gives further lines of the header, or is null. It runs on the thread that sends the request, so
  // it must own all that it uses.
  std::function<std::vector<std::string>()> sign = {};
  std::shared_ptr<const NetworkSettings> network = {};
};

struct HttpReply {
  enum class Fault : uint8_t {
    kNone,
    kUnreachable,  // no connection was made
    kBroken,       // the connection was cut, or fell silent
    kUntrusted,    // the certificate was refused
    kTooLarge,     // the body or the header passed its limit
    kUnusable,     // the URL, the proxy or the protocol is such that no repeat can help
    kNoDescriptor,
    kNoMemory,
  };

  bool is_success() const { return fault == Fault::kNone && status >= 200 && status < 300; }

  Fault fault = Fault::kNone;
  std::string fault_text;  // a clause that holds no URL

  int status = 0;
  std::optional<uint64_t> length;
  // Fields of the header. Each is empty if the server sent none.
  std::string etag;
  std::string last_modified;
  std::string content_range;
  std::string location;  // made absolute
  std::string retry_after;
  std::string bucket_region;

  Bytes body;
  size_t placed = 0;  // bytes that went to the caller's buffer in place of `body`
};

struct ContentRange {
  uint64_t first = 0;
  uint64_t size = 0;
  std::optional<uint64_t> total;
};

// Parses "bytes 0-99/1234". Nothing if it is anything else, or contradicts itself.
std::optional<ContentRange> parse_content_range(std::string_view text);

// An ETag without its quotes and its mark of weakness, so that a listing's equals a header's.
std::string_view bare_etag(std::string_view etag);

}  // namespace stoker

#include "stoker/remote/http_message.h"

#include "stoker/text/integer_in.h"

namespace stoker {

std::optional<ContentRange> parse_content_range(std::string_view text) {
  constexpr std::string_view kUnit = "bytes ";
  const size_t dash = text.find('-');
  const size_t slash = text.find('/');
  if (!text.starts_with(kUnit) || slash == std::string_view::npos || dash > slash) return {};
  const auto first = integer_in<int64_t>(text.substr(kUnit.size(), dash - kUnit.size()));
  const auto last = integer_in<int64_t>(text.substr(dash + 1, slash - dash - 1));
  const auto total = integer_in<int64_t>(text.substr(slash + 1));
  if (!first || !last || *last < *first) return {};
  if (total ? *total <= *last : text.substr(slash + 1) != "*") return {};
  return ContentRange{static_cast<uint64_t>(*first), static_cast<uint64_t>(*last - *first) + 1,
                      total};
}

std::string_view bare_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.starts_with('"')) etag.remove_prefix(1);
  if (etag.ends_with('"')) etag.remove_suffix(1);
  return etag;
}

}  // namespace stoker

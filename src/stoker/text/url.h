// The parts of a URL. Stoker reads s3://, https:// and http://.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace stoker {

// "s3", "https" or "http". Empty if `path` starts with none of them and "://".
std::string_view url_scheme(std::string_view path);

// The URL up to its path: "s3://bucket" or "https://host:port".
std::string_view url_origin(std::string_view url);

// The bucket, or the host with its port.
std::string_view url_authority(std::string_view url);

// Whether the authority is only a name or an address, and perhaps a port. If not, it may hold a
// password, and no message may show it.
bool is_plain_authority(std::string_view authority);

// Writes every byte as %XX, except letters, digits, "-._~" and the characters in `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept = "");

// Undoes %XX, and reads "+" as a space. Nothing if a "%" lacks its two digits.
std::optional<std::string> form_decoded(std::string_view text);

}  // namespace stoker

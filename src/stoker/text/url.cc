#include "stoker/text/url.h"

#include <algorithm>
#include <cstdint>

#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"

namespace stoker {

std::string_view url_scheme(std::string_view path) {
  for (const std::string_view start : {"s3://", "https://", "http://"}) {
    if (path.starts_with(start)) return start.substr(0, start.size() - 3);
  }
  return {};
}

std::string_view url_origin(std::string_view url) {
  return url.substr(0, url.find_first_of("/?#", url_scheme(url).size() + 3));
}

std::string_view url_authority(std::string_view url) {
  const std::string_view origin = url_origin(url);
  return origin.substr(std::min(origin.size(), url_scheme(url).size() + 3));
}

bool is_plain_authority(std::string_view authority) {
  if (authority.empty() || authority.find('@') != std::string_view::npos) return false;
  // The colons of an IPv6 address stand in brackets.
  const size_t colon = authority.find(':', authority[0] == '[' ? authority.find(']') : 0);
  return colon == std::string_view::npos ||
         (colon > 0 && integer_in<uint16_t>(authority.substr(colon + 1)).has_value());
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  constexpr std::string_view kUnreserved = "-._~";
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string encoded;
  encoded.reserve(text.size());
  for (const char c : text) {
    if (is_letter_or_digit(c) || kUnreserved.find(c) != std::string_view::npos ||
        kept.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      const auto byte = static_cast<uint8_t>(c);
      encoded += {'%', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return encoded;
}

std::optional<std::string> form_decoded(std::string_view text) {
  std::string decoded;
  decoded.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      decoded += text[i] == '+' ? ' ' : text[i];
      continue;
    }
    const std::string_view digits = text.substr(i + 1, 2);
    const std::optional<uint8_t> byte = integer_in<uint8_t>(digits, 16);
    if (digits.size() < 2 || !byte) return std::nullopt;
    decoded += static_cast<char>(*byte);
    i += 2;
  }
  return decoded;
}

}  // namespace stoker

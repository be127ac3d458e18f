#include "stoker/text/text.h"

#include <fmt/format.h>

#include <bit>
#include <cstdint>

namespace stoker {
namespace {

bool is_surrogate(char32_t c) { return c >= 0xd800 && c <= 0xdfff; }

bool is_control(char32_t c) { return c < 0x20 || (c >= 0x7f && c < 0xa0); }

// Unicode's line breaks, and what reorders the text around it.
bool moves_text(char32_t c) {
  return c == 0x61c || c == 0x200e || c == 0x200f || (c >= 0x2028 && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
}

}  // namespace

char32_t take_code_point(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length >= 2 && length <= 4 && length <= text.size()) {
    char32_t c = lead & (0x7fU >> length);
    bool continued = true;
    for (size_t i = 1; i < length; ++i) {
      const auto byte = static_cast<uint8_t>(text[i]);
      continued = continued && byte >> 6 == 2;
      c = c << 6 | (byte & 0x3fU);
    }
    constexpr char32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
    if (continued && c >= kLeast[length] && c <= 0x10ffff && !is_surrogate(c)) {
      text.remove_prefix(length);
      return c;
    }
  }
  text.remove_prefix(1);
  return length == 0 ? lead : 0xdc00U + lead;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (is_surrogate(take_code_point(text))) return false;
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::string_view character = text;
    const char32_t c = take_code_point(text);
    character.remove_suffix(text.size());
    if (is_control(c) || moves_text(c) || is_surrogate(c)) {
      for (const char byte : character) {
        result += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
      }
    } else {
      result += character;
    }
  }
  return result;
}

}  // namespace stoker

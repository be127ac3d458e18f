#include "stoker/text/unicode.h"

#include <utf8proc.h>

#include <array>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

void append_decomposed(std::string_view utf8, std::u32string& out) {
  // A character has at most four parts.
  std::vector<utf8proc_int32_t> parts(4 * utf8.size());
  const utf8proc_ssize_t count = utf8proc_decompose(
      as_bytes(utf8).data(), std::ssize(utf8), parts.data(), std::ssize(parts), UTF8PROC_DECOMPOSE);
  ensure(count >= 0 && count <= std::ssize(parts), "utf8proc cannot decompose valid UTF-8");
  out.append(parts.begin(), parts.begin() + count);
}

bool would_compose(utf8proc_int32_t letter, utf8proc_int32_t next) {
  // UTF8PROC_STABLE leaves the pairs apart that NFC excludes from composition.
  constexpr auto kNfc = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::array pair = {letter, next};
  return utf8proc_normalize_utf32(pair.data(), std::ssize(pair), kNfc) == 1;
}

}  // namespace

// utf8proc refuses a stray byte, so it gets the valid stretches between them.
std::u32string decompose(std::string_view text) {
  std::u32string parts;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t valid = text.size() - rest.size();
    if (const char32_t c = take_code_point(rest); is_stray_byte(c)) {
      append_decomposed(text.substr(0, valid), parts);
      parts += c;
      text = rest;
    }
  }
  append_decomposed(text, parts);
  return parts;
}

bool has_decomposed_letter(std::string_view text) {
  for (utf8proc_int32_t letter = 0; !text.empty();) {
    const auto next = static_cast<utf8proc_int32_t>(take_code_point(text));
    if (would_compose(letter, next)) return true;
    if (utf8proc_get_property(next)->combining_class == 0) letter = next;
  }
  return false;
}

}  // namespace stoker

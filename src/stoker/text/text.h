// File names are bytes, usually but not always UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace stoker {

// Removes the first character from `text`, which is not empty, and returns its code point. A byte
// that is not UTF-8 becomes U+DC00 plus that byte, as in Python's file names.
char32_t take_code_point(std::string_view& text);

// Whether take_code_point() gave `c` for a byte that is not UTF-8.
inline bool is_stray_byte(char32_t c) { return c >= 0xdc80 && c <= 0xdcff; }

bool is_utf8(std::string_view text);

// `text` as UTF-8 that is safe on a terminal: control characters and stray bytes become \xNN.
std::string printable(std::string_view text);

// Like printable(), but keeps newlines. Use it for Stoker's own text of several lines.
std::string printable_lines(std::string_view text);

}  // namespace stoker

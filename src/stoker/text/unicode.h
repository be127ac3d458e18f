// One name has several spellings: most disks keep "é" as one character (NFC), and some of macOS's
// as "e" and an accent (NFD). Bytes that are not UTF-8 count as in take_code_point().
#pragma once

#include <string>
#include <string_view>

namespace stoker {

// Returns `text` in NFD, which is the same for all of its spellings.
std::u32string decompose(std::string_view text);

// Whether `text` has a letter in parts that NFC would join.
bool has_decomposed_letter(std::string_view text);

}  // namespace stoker

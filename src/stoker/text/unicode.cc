#include "stoker/text/unicode.h"

#include <span>
#include <utility>

#include "stoker/text/text.h"
#include "stoker/text/unicode_tables.h"

namespace stoker {
namespace {

using UnicodeTable = std::span<const char32_t>;

// Hangul's syllables are numbered by their leading consonant, vowel and any trailing consonant.
constexpr char32_t kFirstSyllable = 0xac00;
constexpr char32_t kFirstLead = 0x1100;
constexpr char32_t kFirstVowel = 0x1161;
constexpr char32_t kNoTrail = 0x11a7;
constexpr char32_t kLeads = 19;
constexpr char32_t kVowels = 21;
constexpr char32_t kTrails = 28;
// No character below it has parts or is a mark.
constexpr char32_t kFirstWithParts = 0xc0;

// The last row that starts at or below `c`, or else the first.
UnicodeTable row_for(UnicodeTable table, char32_t c) {
  size_t low = 0;
  for (size_t high = table.size() / 3; high - low > 1;) {
    const size_t middle = (low + high) / 2;
    (table[3 * middle] <= c ? low : high) = middle;
  }
  return table.subspan(3 * low, 3);
}

char32_t mark_class(char32_t c) {
  const UnicodeTable row = row_for(unicode::kMarks, c);
  return row[0] <= c && c <= row[1] ? row[2] : 0;
}

void append_parts(char32_t c, std::u32string& out) {
  if (const char32_t number = c - kFirstSyllable; number < kLeads * kVowels * kTrails) {
    out.push_back(kFirstLead + number / (kVowels * kTrails));
    out.push_back(kFirstVowel + number / kTrails % kVowels);
    if (number % kTrails != 0) out.push_back(kNoTrail + number % kTrails);
    return;
  }
  for (const UnicodeTable table :
       {UnicodeTable(unicode::kComposites), UnicodeTable(unicode::kOtherForms)}) {
    if (const UnicodeTable row = row_for(table, c); row[0] == c) {
      append_parts(row[1], out);
      if (row[2] != 0) append_parts(row[2], out);
      return;
    }
  }
  out += c;
}

bool would_compose(char32_t letter, char32_t next) {
  if (next < kFirstWithParts) return false;
  if (letter - kFirstLead < kLeads && next - kFirstVowel < kVowels) return true;
  const UnicodeTable table = unicode::kComposites;
  for (size_t row = 0; row + 2 < table.size(); row += 3) {
    if (table[row + 2] == next && table[row + 1] == letter) return true;
  }
  return false;
}

}  // namespace

std::u32string decompose(std::string_view text) {
  std::u32string parts;
  while (!text.empty()) append_parts(take_code_point(text), parts);
  // Each run of marks is sorted by class, stably.
  for (size_t end = 1; end < parts.size(); ++end) {
    const char32_t rank = mark_class(parts[end]);
    for (size_t i = end; rank != 0 && i > 0 && mark_class(parts[i - 1]) > rank; --i) {
      std::swap(parts[i - 1], parts[i]);
    }
  }
  return parts;
}

bool has_decomposed_letter(std::string_view text) {
  for (char32_t letter = 0; !text.empty();) {
    const char32_t next = take_code_point(text);
    if (would_compose(letter, next)) return true;
    if (mark_class(next) == 0) letter = next;
  }
  return false;
}

}  // namespace stoker

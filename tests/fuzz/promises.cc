#include "promises.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "stoker/text/text.h"

namespace stoker::fuzz {

void expect(bool holds, std::string_view promise) {
  if (!holds) throw std::logic_error("It is not true that " + std::string(promise));
}

void expect_printable(std::string_view text) {
  std::string line(text);
  std::ranges::replace(line, '\n', ' ');
  if (const std::string safe = printable(line); safe != line) {
    throw std::logic_error("This was not printable: " + safe);
  }
}

void expect_json(std::string_view text) {
  if (!nlohmann::json::accept(text)) throw std::logic_error("This is no JSON: " + printable(text));
}

}  // namespace stoker::fuzz

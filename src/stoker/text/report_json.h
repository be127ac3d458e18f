// The JSON that commands print. Text from outside enters it through printable(), so it reads as it
// does on the terminal. Only for the library's own sources: it needs nlohmann-json.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>

#include "stoker/text/text.h"

namespace stoker {

using ReportJson = nlohmann::ordered_json;

inline ReportJson text_or_null(std::string_view text) {
  return text.empty() ? ReportJson() : ReportJson(printable(text));
}

inline ReportJson list_of_texts(std::span<const std::string> texts) {
  ReportJson list = ReportJson::array();
  for (const std::string& text : texts) list.push_back(printable(text));
  return list;
}

// Indented, with a last newline.
inline std::string dump_report(const ReportJson& json) {
  return json.dump(2, ' ', false, ReportJson::error_handler_t::replace) + '\n';
}

}  // namespace stoker

#include "stoker/dataset/store/bad_image.h"

#include <fmt/format.h>

#include "stoker/text/shell_quote.h"

namespace stoker {

DataError bad_image(const std::string& name, const DataError& cause, std::string_view hint) {
  return DataError(fmt::format("{} {}.{}{}", name, cause.what(), hint.empty() ? "" : "\n", hint));
}

std::string hint_to_verify(std::string_view path) {
  return fmt::format("List all such files with `stoker verify {}`, or pass on_error=\"replace\".",
                     path.empty() ? "FOLDER" : pasteable(path));
}

std::string problem_of(const Error& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace stoker

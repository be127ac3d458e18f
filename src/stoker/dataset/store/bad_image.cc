#include "stoker/dataset/store/bad_image.h"

#include <fmt/format.h>

#include "stoker/text/sentences.h"

namespace stoker {

DataError bad_image(const std::string& name, const ImageError& error, std::string_view path) {
  return DataError(fmt::format(
      "{} {}.\nList all such files with `stoker verify {}`, or pass on_error=\"replace\".", name,
      error.what(), path.empty() ? "FOLDER" : pasteable(path)));
}

std::string problem_of(const Error& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace stoker

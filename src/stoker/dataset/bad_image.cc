#include "stoker/dataset/bad_image.h"

#include <fmt/core.h>

#include "stoker/base/text.h"

namespace stoker {
namespace {

std::string shell_word(std::string_view path) {
  std::string word = printable(path);
  if (word.find_first_of(" '\"\\$&;|<>()[]{}*?!#`") == std::string::npos) return word;
  for (size_t at = 0; (at = word.find('\'', at)) != std::string::npos; at += 4) {
    word.replace(at, 1, "'\\''");
  }
  return fmt::format("'{}'", word);
}

}  // namespace

DataError bad_image(const std::string& name, const ImageError& error, std::string_view path) {
  return DataError(fmt::format(
      "{} {}.\nList all such files with `stoker verify {}`, or pass on_error=\"replace\".", name,
      error.what(), path.empty() ? "FOLDER" : shell_word(path)));
}

std::string problem_of(const Error& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace stoker

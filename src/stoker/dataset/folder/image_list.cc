#include "stoker/dataset/folder/image_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/storage/path.h"
#include "stoker/storage/url_files.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

NameTable absolute_paths(const NameTable& paths) {
  NameTable result;
  std::string base;
  std::string_view origin;
  for (uint64_t i = 0; i < paths.size(); ++i) {
    if (paths[i].empty()) throw UsageError(fmt::format("Path {} of the list is empty.", i));
    if (is_url(paths[i])) {
      if (std::exchange(origin, url_origin(paths[i])) != url_origin(paths[i])) {
        begin_opening(std::string(origin));
      }
    } else if (base.empty() && !paths[i].starts_with('/')) {
      base = working_folder();
    }
    result.add(absolute_path(paths[i], base));
  }
  return result;
}

// With its last slash. Empty for URLs that share no bucket or host.
std::string_view shared_folder(const NameTable& absolute) {
  if (absolute.size() == 0) return "/";
  std::string_view shared = absolute[0];
  for (uint64_t i = 1; i < absolute.size(); ++i) {
    const std::string_view path = absolute[i];
    shared = {shared.begin(), std::ranges::mismatch(shared, path).in1};
  }
  shared = shared.substr(0, shared.rfind('/') + 1);
  return is_url(shared) && shared == url_origin(shared) ? "" : shared;
}

// Of two slashes in a row, which a key may have, join_path() would put back only one.
std::string without_last_slash(std::string_view folder) {
  const bool keeps_it = folder.size() < 2 || folder.ends_with("//");
  return std::string(folder.substr(0, folder.size() - (keeps_it ? 0 : 1)));
}

}  // namespace

std::shared_ptr<const FileStore> make_image_list(const NameTable& paths,
                                                 ReadOnlyFileSystem& files) {
  const NameTable absolute = absolute_paths(paths);
  const std::string_view root = shared_folder(absolute);
  NameTable names;
  for (uint64_t i = 0; i < absolute.size(); ++i) names.add(absolute[i].substr(root.size()));
  return std::make_shared<const FileStore>(without_last_slash(root), std::move(names), files);
}

}  // namespace stoker

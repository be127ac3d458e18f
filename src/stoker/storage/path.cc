#include "stoker/storage/path.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "stoker/base/error.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

void append_components(std::string& result, std::string_view path) {
  for (const std::string_view component : split_at_any(path, "/")) {
    if (component != ".") result.append("/").append(component);
  }
}

}  // namespace

std::string join_path(std::string_view folder, std::string_view name) {
  std::string path;
  path.reserve(folder.size() + 1 + name.size());
  path += folder;
  if (!folder.empty() && !folder.ends_with('/')) path += '/';
  path += name;
  return path;
}

std::string working_folder() {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::current_path(error);
  if (error)
    throw IoError::cannot(error.value(), "find the working directory", "Use an absolute path.");
  return folder.string();
}

std::string absolute_path(std::string_view path, std::string_view base) {
  if (path.empty()) throw UsageError("A path is empty. For the working directory, write \".\".");
  if (path.find('\0') != std::string_view::npos) {
    throw UsageError(fmt::format("{} is no path: it holds a zero byte.", printable(path)));
  }
  std::string result;
  if (!path.starts_with('/')) append_components(result, base);
  append_components(result, path);
  return result.empty() ? "/" : result;
}

std::string absolute_path(std::string_view path) {
  return absolute_path(path, path.starts_with('/') ? "/" : working_folder());
}

std::vector<FileId> folder_and_parents(ReadOnlyFileSystem& files, std::string folder) {
  std::vector<FileId> chain;
  for (;; folder = join_path(folder, "..")) {
    FileStatus status;
    try {
      status = files.status(folder);
    } catch (const IoError&) {
      if (chain.empty()) throw;
    }
    // The top folder is its own parent.
    if (status.kind != FileKind::kFolder || std::ranges::count(chain, status.id) > 0) return chain;
    chain.push_back(status.id);
  }
}

bool lies_within(ReadOnlyFileSystem& files, const std::string& path, const std::string& folder) {
  const FileStatus outer = files.status(folder);
  if (outer.kind != FileKind::kFolder) return false;
  const std::string absolute = absolute_path(path);
  std::error_code error;
  std::filesystem::path existing = std::filesystem::weakly_canonical(absolute, error);
  if (error) existing = absolute;
  while (existing.has_relative_path() && files.status(existing).kind != FileKind::kFolder) {
    existing = existing.parent_path();
  }
  return std::ranges::count(folder_and_parents(files, existing), outer.id) > 0;
}

}  // namespace stoker

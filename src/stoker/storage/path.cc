#include "stoker/storage/path.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <system_error>

#include "stoker/base/error.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

void append_components(std::string& result, std::string_view path) {
  for (const std::string_view component : split_at_any(path, "/")) {
    if (component != ".") result.append("/").append(component);
  }
}

// The rest of such a path is not shown, since it may hold a password.
void refuse_other_url(std::string_view path) {
  const std::string_view scheme = path.substr(0, path.find(":/"));
  if (scheme == path || scheme.size() < 2 || !std::ranges::all_of(scheme, is_letter_or_digit))
    return;
  if (path.substr(scheme.size()).starts_with("://")) {
    throw UsageError(fmt::format(
        "Stoker reads s3://, https:// and http://, but not {}://. Most stores have an S3 endpoint: "
        "name it in AWS_ENDPOINT_URL, and write s3://.",
        scheme));
  }
  if (!is_url(fmt::format("{}://", scheme))) return;
  throw UsageError(fmt::format(
      "A path starts with {0}:/ and not {0}://, as after pathlib.Path. Pass a URL as a string.",
      scheme));
}

// Nothing if a server denies access.
std::optional<FileKind> kind_unless_denied(ReadOnlyFileSystem& files, const std::string& path) {
  try {
    return files.status(path).kind;
  } catch (const IoError& error) {
    if (error.error_number() != EACCES || !is_url(path)) throw;
    return std::nullopt;
  }
}

}  // namespace

bool is_url(std::string_view path) { return !url_scheme(path).empty(); }

bool can_be_listed(std::string_view path) { return !url_scheme(path).starts_with("http"); }

void check_url(std::string_view url) {
  if (!is_plain_authority(url_authority(url))) {
    throw UsageError(fmt::format(
        "After {}:// a URL must name only a {}, with no user name or password. Credentials come "
        "from AWS's variables and profiles.",
        url_scheme(url), can_be_listed(url) ? "bucket" : "host and perhaps a port"));
  }
  // In a key, these are characters like any other.
  const size_t query =
      (can_be_listed(url) ? url.substr(0, url_origin(url).size() + 1) : url).find_first_of("?#");
  if (query == std::string_view::npos) return;
  throw UsageError(fmt::format(
      "{} is followed by \"{}\" and more, which Stoker refuses, since that is often a signature "
      "and would show in messages and packs. Leave it out, or reach a private bucket by s3://.",
      printable(url.substr(0, query)), url[query]));
}

bool is_known_to_exist(ReadOnlyFileSystem& files, const std::string& path) {
  return kind_unless_denied(files, path).value_or(FileKind::kMissing) != FileKind::kMissing;
}

bool has_no_listing(ReadOnlyFileSystem& files, const std::string& path) {
  return is_url(path) && (!can_be_listed(path) || !kind_unless_denied(files, path));
}

void check_writable(const std::string& path) {
  if (!is_url(path)) return;
  check_url(path);
  throw IoError(EROFS, fmt::format("Cannot write {}: Stoker only reads from URLs. Write to a local "
                                   "folder, and upload that.",
                                   printable(path)));
}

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
  if (is_url(path)) check_url(path);
  if (path.find('\0') != std::string_view::npos) {
    throw UsageError(fmt::format("{} is no path: it holds a zero byte.", printable(path)));
  }
  if (is_url(path)) return std::string(path.substr(0, path.find_last_not_of('/') + 1));
  std::string result;
  if (!path.starts_with('/')) {
    refuse_other_url(path);
    if (is_url(base)) {
      result = absolute_path(base, "/");
    } else {
      append_components(result, base);
    }
  }
  append_components(result, path);
  return result.empty() ? "/" : result;
}

std::string absolute_path(std::string_view path) {
  return absolute_path(path, path.starts_with('/') || is_url(path) ? "/" : working_folder());
}

std::vector<FileId> folder_and_parents(ReadOnlyFileSystem& files, std::string folder) {
  if (is_url(folder)) return {};  // No link leads out of a bucket.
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
  if (is_url(path) || is_url(folder)) return false;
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

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "stoker/storage/file_system.h"

namespace stoker {

// Whether it starts with s3://, https:// or http://.
bool is_url(std::string_view path);

// False for the URL of a web server, which has no folders that a program could list.
bool can_be_listed(std::string_view path);

// Throws UsageError if the URL has a user name or a query. Those are often credentials, and paths
// go into messages, traces and packs. The message shows neither.
void check_url(std::string_view url);

// Whether something is at `path`. A server that may not be listed denies access to a key that is
// missing, so that counts as no. Throws IoError for other faults.
bool is_known_to_exist(ReadOnlyFileSystem& files, const std::string& path);

// Whether `path` is on a web server, or in a bucket that denies these credentials a look at it.
// Throws IoError for other faults.
bool has_no_listing(ReadOnlyFileSystem& files, const std::string& path);

// Throws IoError if `path` is a URL, to which nothing can be written.
void check_writable(const std::string& path);

std::string join_path(std::string_view folder, std::string_view name);

// Throws IoError if the folder has been removed.
std::string working_folder();

// `path` as seen from the absolute folder `base`, without "." and spare slashes. ".." stays: after
// a link it does not undo the name before it. Throws UsageError if `path` is empty or holds a zero.
// `base` may be a URL.
// A URL is checked, and loses only its final slashes: any other character may be a part of a key.
std::string absolute_path(std::string_view path, std::string_view base);
// As seen from the working folder.
std::string absolute_path(std::string_view path);

// The folder itself and those that contain it on the disk, as far up as they can be seen.
std::vector<FileId> folder_and_parents(ReadOnlyFileSystem& files, std::string folder);

// Whether `path`, which need not exist yet, is `folder` or lies under it, by whatever links.
bool lies_within(ReadOnlyFileSystem& files, const std::string& path, const std::string& folder);

}  // namespace stoker

// Buckets and web servers as files (docs/reference/buckets.md). Any thread may call anything here,
// also in a forked child.
//
// An object's stamp is its size and a hash of its ETag. open(), status() and current_status() may
// answer from what the server has said since begin_opening() or begin_pass_over(), but a read is
// always compared with the stamp of its file.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "stoker/storage/file_system.h"

namespace stoker {

// Serves URLs, and passes all other paths to `local`, which must outlive it. system_files() is
// wrapped in this way. Nothing can be written to a URL.
std::unique_ptr<FileSystem> with_urls(FileSystem& local);

// Says that a dataset at `path` is being opened, so that the settings for its server are read again
// and no earlier stamp is trusted. Does no I/O, and nothing unless `path` is a URL.
void begin_opening(const std::string& path);

// Like begin_opening(), but the server keeps its settings.
void begin_pass_over(const std::string& path);

// Like ReadOnlyFileSystem::list() for a URL, but it ends early once `visit` returns false.
void visit_url_folder(const std::string& folder, const std::function<bool(FolderEntry)>& visit);

}  // namespace stoker

#include "stoker/dataset/pack_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <vector>

#include "stoker/base/text.h"
#include "stoker/dataset/pack_layout.h"
#include "stoker/storage/path.h"

namespace stoker {
namespace {

constexpr std::string_view kDraftName = "manifest.json.unfinished";

bool is_written_before_commit(std::string_view name) {
  return is_shard_name(name) || name == kIndexName || name == kDraftName;
}

// What a folder can hold that its owner calls empty.
bool is_litter(std::string_view name) { return name == ".DS_Store" || name == "lost+found"; }

}  // namespace

void check_pack_destination(const std::string& path, FileSystem& files) {
  const FileKind kind = files.status(path).kind;
  if (kind == FileKind::kMissing) return;
  if (kind != FileKind::kFolder) {
    throw UsageError(fmt::format(
        "{} exists and is not a folder. Choose another place for the pack.", printable(path)));
  }
  const std::vector<FolderEntry> entries = files.list(path);
  const auto holds = [&entries](std::string_view name) {
    return std::ranges::any_of(entries, [name](const auto& entry) { return entry.name == name; });
  };
  if (holds(kManifestName) && holds(kIndexName)) {
    throw UsageError(fmt::format("{} holds a pack already. Remove it, or choose another folder.",
                                 printable(path)));
  }
  // Without the marker, files that are named like ours are another's.
  const bool unfinished = holds(kUnfinishedName);
  for (const FolderEntry& entry : entries) {
    if (is_litter(entry.name) || entry.name == kUnfinishedName) continue;
    if (unfinished && is_written_before_commit(entry.name)) continue;
    throw UsageError(fmt::format("{} is not empty: it holds {}. Choose a new or empty folder.",
                                 printable(path), printable(entry.name)));
  }
}

PackFolder::PackFolder(FileSystem& files, const std::string& path)
    : files_(files), path_(absolute_path(path)) {
  check_pack_destination(path_, files_);
  created_ = files_.status(path_).kind == FileKind::kMissing;
  files_.create_folder(path_);
  lock_ = files_.try_lock(path_of(kUnfinishedName));
  if (!lock_) {
    throw UsageError(
        fmt::format("Another `stoker pack` is writing {}. Wait for it, or choose another folder.",
                    printable(path_)));
  }
  // Another packer may have finished between the check and the lock.
  if (files_.status(path_of(kManifestName)).kind != FileKind::kMissing) {
    unlock();
    throw UsageError(fmt::format("Another `stoker pack` has just written {}.", printable(path_)));
  }
  remove_written_files();
}

PackFolder::~PackFolder() {
  try {
    if (!committed_) remove_written_files();
    unlock();
    if (!committed_ && created_) files_.remove(path_);
  } catch (const std::exception&) {
    // The marker goes last, so whatever stays is a whole pack or known to be unfinished.
    return;
  }
}

std::string PackFolder::path_of(std::string_view name) const { return join_path(path_, name); }

void PackFolder::commit(std::string_view manifest) {
  write_file(files_, path_of(kDraftName), as_bytes(manifest));
  files_.sync_folder(path_);
  files_.rename(path_of(kDraftName), path_of(kManifestName));
  committed_ = true;
  files_.sync_folder(path_);
}

void PackFolder::remove_written_files() {
  for (const FolderEntry& entry : files_.list(path_)) {
    if (is_written_before_commit(entry.name)) files_.remove(path_of(entry.name));
  }
}

void PackFolder::unlock() {
  files_.remove(path_of(kUnfinishedName));
  lock_.reset();
}

}  // namespace stoker

#include "stoker/dataset/folder/file_store.h"

#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/storage/path.h"
#include "stoker/storage/stamp.h"
#include "stoker/storage/url_files.h"
#include "stoker/text/text.h"

namespace stoker {

FileStore::FileStore(std::string root, NameTable names, ReadOnlyFileSystem& files)
    : root_(std::move(root)), names_(std::move(names)), files_(files) {
  names_.shrink_to_fit();
}

std::string FileStore::path(uint64_t index) const { return join_path(root_, names_[index]); }

std::string FileStore::relative_path(uint64_t index) const { return std::string(names_[index]); }

std::string FileStore::name(uint64_t index) const { return printable(path(index)); }

// Without a root, some of the names are URLs.
void FileStore::begin_pass() const { begin_pass_over(root_.empty() ? "s3://" : root_); }

void FileStore::read(uint64_t index, Bytes& out) const {
  read_file(files_, path(index), kMaxFieldBytes, out);
}

uint64_t FileStore::key(uint64_t index) const { return hash64(as_bytes(path(index))); }

std::optional<uint64_t> FileStore::version(uint64_t index) const {
  const FileStatus status = files_.current_status(path(index));
  if (status.kind != FileKind::kFile) return std::nullopt;
  return hash_of(status.stamp);
}

// The root may be a local folder of links to remote files.
bool FileStore::versions_are_remote() const {
  return size() > 0 && (root_.empty() || files_.mount(path(0)).is_remote());
}

std::optional<uint64_t> FileStore::read_version(uint64_t index, Bytes& out) const {
  if (const auto fetched = files_.fetch(path(index), kMaxFieldBytes, out)) return hash_of(*fetched);
  const auto file = files_.open(path(index));
  const FileStamp stamp = file->stamp();
  if (stamp.size > kMaxFieldBytes) {
    read(index, out);  // which refuses it
    return std::nullopt;
  }
  const bool is_settled = settle(stamp);
  out.reset(stamp.size);
  out.resize(file->read(0, out.span()));
  if (!is_settled || out.size() != stamp.size) return std::nullopt;
  return hash_of(stamp);
}

std::string FileStore::repair_hint(uint64_t /*index*/) const {
  // The files of a list may have no folder in common.
  return hint_to_verify(root_ == "/" || !can_be_listed(root_) ? std::string_view() : root_);
}

}  // namespace stoker

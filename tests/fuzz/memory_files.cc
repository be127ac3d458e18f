#include "memory_files.h"

#include <algorithm>
#include <cerrno>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"
#include "stoker/storage/path.h"
#include "stoker/text/text.h"

namespace stoker::fuzz {
namespace {

constexpr uint64_t kLargestFile = uint64_t{4} << 20;

// So long ago that nobody waits for it to settle.
FileStamp old_stamp(uint64_t size) { return {size, 1, 1}; }

class MemoryFile final : public ReadableFile, public WritableFile, public SharedFile {
 public:
  explicit MemoryFile(std::shared_ptr<std::string> content) : content_(std::move(content)) {}

  FileStamp stamp() const override { return old_stamp(size()); }
  FileStamp stamp_now() const override { return stamp(); }
  uint64_t size() const override { return content_->size(); }

  size_t read(uint64_t offset, std::span<uint8_t> out) const override {
    if (offset >= size() || out.empty()) return 0;
    return content_->copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
  }

  void append(ByteView bytes) override { write(size(), bytes); }
  void finish() override {}

  void write(uint64_t offset, ByteView bytes) override {
    if (offset + bytes.size() > size()) truncate(offset + bytes.size());
    content_->replace(offset, bytes.size(), as_text(bytes));
  }

  void truncate(uint64_t length) override {
    if (length > kLargestFile) throw IoError(ENOSPC, "The disk is full.");
    content_->resize(length);
  }

  uint64_t discard(uint64_t offset, uint64_t length) override {
    if (offset >= size()) return 0;
    length = std::min(length, size() - offset);
    content_->replace(offset, length, length, '\0');
    return length;
  }

 private:
  std::shared_ptr<std::string> content_;
};

}  // namespace

MemoryFiles& MemoryFiles::fresh() {
  static auto* const disk = new MemoryFiles;
  const std::lock_guard lock(disk->mutex_);
  disk->files_.clear();
  return *disk;
}

std::shared_ptr<std::string> MemoryFiles::find(const std::string& path, bool may_create) {
  const std::lock_guard lock(mutex_);
  if (const auto found = files_.find(path); found != files_.end()) return found->second;
  if (!may_create) throw IoError(ENOENT, printable(path) + " is missing.");
  return files_[path] = std::make_shared<std::string>();
}

std::unique_ptr<ReadableFile> MemoryFiles::open(const std::string& path) {
  return std::make_unique<MemoryFile>(find(path, false));
}

std::unique_ptr<WritableFile> MemoryFiles::create(const std::string& path) {
  if (status(path).kind != FileKind::kMissing) throw IoError(EEXIST, printable(path) + " exists.");
  return std::make_unique<MemoryFile>(find(path, true));
}

std::unique_ptr<SharedFile> MemoryFiles::open_shared(const std::string& path) {
  return std::make_unique<MemoryFile>(find(path, true));
}

FileStatus MemoryFiles::status(const std::string& path) {
  const std::lock_guard lock(mutex_);
  const FileId id = {1, hash64(as_bytes(path))};
  if (const auto found = files_.find(path); found != files_.end()) {
    return {FileKind::kFile, id, old_stamp(found->second->size())};
  }
  const std::string start = join_path(path, "");
  const auto next = files_.lower_bound(start);
  if (next == files_.end() || !next->first.starts_with(start)) return {};
  return {FileKind::kFolder, id, old_stamp(0)};
}

std::vector<FolderEntry> MemoryFiles::list(const std::string& folder) {
  const std::lock_guard lock(mutex_);
  const std::string start = join_path(folder, "");
  std::vector<FolderEntry> entries;
  for (const auto& [path, content] : files_) {
    if (!path.starts_with(start)) continue;
    const size_t slash = path.find('/', start.size());
    const std::string name = path.substr(0, slash).substr(start.size());
    if (!entries.empty() && entries.back().name == name) continue;
    entries.push_back({name, slash == std::string::npos ? FileKind::kFile : FileKind::kFolder});
  }
  if (entries.empty()) throw IoError(ENOENT, printable(folder) + " is missing.");
  return entries;
}

void MemoryFiles::rename(const std::string& from, const std::string& to) {
  std::shared_ptr<std::string> moved = find(from, false);
  const std::lock_guard lock(mutex_);
  files_.erase(from);
  files_[to] = std::move(moved);
}

void MemoryFiles::remove(const std::string& path) {
  const std::lock_guard lock(mutex_);
  files_.erase(path);
}

}  // namespace stoker::fuzz

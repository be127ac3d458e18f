#include "stoker/storage/url_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"
#include "stoker/os/parallel.h"
#include "stoker/remote/request_counts.h"
#include "stoker/remote/server.h"
#include "stoker/storage/object_memory.h"
#include "stoker/storage/path.h"
#include "stoker/storage/pending_requests.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

// One connection to S3 carries under 100 MB a second, and a long read that is cut should not start
// over. So a longer read is made in parts, side by side.
constexpr size_t kPartBytes = size_t{8} << 20;
constexpr size_t kPartsAtOnce = 8;

FileStamp stamp_of_version(const ObjectVersion& version) {
  return {.size = version.size, .inode = version.tag};
}

class UrlFile final : public ReadableFile {
 public:
  UrlFile(std::string url, const ObjectVersion& version)
      : url_(std::move(url)), version_(version) {}

  FileStamp stamp() const override { return stamp_of_version(version_); }
  FileStamp stamp_now() const override { return stamp(); }

  size_t read(uint64_t offset, std::span<uint8_t> out) const override {
    if (offset >= version_.size) return 0;
    out = out.first(std::min<uint64_t>(out.size(), version_.size - offset));
    if (out.size() <= kPartBytes) {
      read_part(offset, out);
      return out.size();
    }
    std::vector<RequestCounts> counts(divide_up(out.size(), kPartBytes));
    for_each_in_parallel(counts.size(), kPartsAtOnce, [&](size_t part) {
      const std::span<uint8_t> rest = out.subspan(part * kPartBytes);
      read_part(offset + part * kPartBytes, rest.first(std::min(rest.size(), kPartBytes)));
      counts[part] = std::exchange(requests_of_thread(), {});
    });
    for (const RequestCounts& of_part : counts) requests_of_thread() += of_part;
    return out.size();
  }

 private:
  void read_part(uint64_t offset, std::span<uint8_t> out) const {
    const PendingRequest pending(url_);
    if (fetch_range(url_, version_, offset, out)) return;
    forget_objects();
    throw FileReplaced(ESTALE,
                       fmt::format("Cannot read {}: it was replaced while it was in use, as "
                                   "its ETag shows. Open the dataset anew.",
                                   printable(url_)));
  }

  const std::string url_;
  const ObjectVersion version_;
};

bool has_keys_under(const std::string& folder) {
  const ListingPage page = list_objects(folder, "", 1);
  return !page.names.empty() || page.has_marker || !page.next_token.empty();
}

// A bucket has no folders, but a path that keys start with is taken for one.
std::optional<ObjectFacts> ask_about(const std::string& url) {
  if (can_be_listed(url) && url == url_origin(url)) {
    has_keys_under(url);  // which throws if there is no such bucket
    return ObjectFacts{true};
  }
  std::optional<ObjectVersion> version;
  try {
    version = look_up_object(url, IfMissing::kNothing);
  } catch (const IoError& error) {
    // A policy may allow "train/*" and not "train".
    if (error.error_number() != EACCES || !can_be_listed(url)) throw;
    try {
      if (has_keys_under(url)) return ObjectFacts{true};
    } catch (const IoError& also) {
      if (also.error_number() != EACCES) throw;
    }
    throw;
  }
  const bool may_be_folder = can_be_listed(url) && (!version || version->size == 0);
  if (may_be_folder && has_keys_under(url)) return ObjectFacts{true};
  return version ? std::optional(ObjectFacts{false, *version}) : std::nullopt;
}

FileStatus status_of_url(const std::string& url) {
  const PendingRequest pending(url);
  const std::optional<ObjectFacts> facts = facts_about(url, [&] { return ask_about(url); });
  if (!facts) return {};
  const FileId id = {hash64(as_bytes(url_origin(url))), hash64(as_bytes(url))};
  if (facts->is_folder) return {FileKind::kFolder, id};
  return {FileKind::kFile, id, stamp_of_version(facts->version)};
}

std::unique_ptr<ReadableFile> open_url(const std::string& url) {
  const PendingRequest pending(url);
  const std::optional<ObjectFacts> facts = facts_about(url, [&] {
    if (can_be_listed(url) && url == url_origin(url)) return ObjectFacts{true};
    return ObjectFacts{false, *look_up_object(url, IfMissing::kThrow)};
  });
  if (facts->is_folder) throw IoError::cannot(EISDIR, "read " + printable(url));
  return std::make_unique<UrlFile>(url, facts->version);
}

class FilesWithUrls final : public FileSystem {
 public:
  explicit FilesWithUrls(FileSystem& local) : local_(local) {}

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return is_checked_url(path) ? open_url(path) : local_.open(path);
  }
  FileStatus status(const std::string& path) override {
    return is_checked_url(path) ? status_of_url(path) : local_.status(path);
  }
  FileStatus current_status(const std::string& path) override {
    return is_checked_url(path) ? status_of_url(path) : local_.current_status(path);
  }
  Mount mount(const std::string& path) override { return local_.mount(path); }

  std::vector<FolderEntry> list(const std::string& folder) override {
    if (!is_checked_url(folder)) return local_.list(folder);
    std::vector<FolderEntry> entries;
    visit_url_folder(folder, [&](FolderEntry entry) {
      entries.push_back(std::move(entry));
      return true;
    });
    return entries;
  }

  std::optional<FileStamp> fetch(const std::string& path, uint64_t max_size, Bytes& out) override {
    if (!is_checked_url(path)) return local_.fetch(path, max_size, out);
    const PendingRequest pending(path);
    if (const auto version = fetch_object(path, max_size, out)) return stamp_of_version(*version);
    throw DataError(
        fmt::format("{} is larger than the limit of {} bytes.", printable(path), max_size));
  }

  DiskSpace space(const std::string& path) override { return writer_of(path).space(path); }
  std::unique_ptr<WritableFile> create(const std::string& path) override {
    return writer_of(path).create(path);
  }
  std::unique_ptr<SharedFile> open_shared(const std::string& path) override {
    return writer_of(path).open_shared(path);
  }
  void create_folder(const std::string& path) override { writer_of(path).create_folder(path); }
  void create_private_folder(const std::string& path) override {
    writer_of(path).create_private_folder(path);
  }
  void rename(const std::string& from, const std::string& to) override {
    check_writable(to);
    writer_of(from).rename(from, to);
  }
  void remove(const std::string& path) override { writer_of(path).remove(path); }
  void sync_folder(const std::string& path) override { writer_of(path).sync_folder(path); }
  std::unique_ptr<FileLock> try_lock(const std::string& path) override {
    return writer_of(path).try_lock(path);
  }

 private:
  static bool is_checked_url(const std::string& path) {
    if (!is_url(path)) return false;
    check_url(path);
    return true;
  }

  FileSystem& writer_of(const std::string& path) {
    check_writable(path);
    return local_;
  }

  FileSystem& local_;
};

}  // namespace

std::unique_ptr<FileSystem> with_urls(FileSystem& local) {
  return std::make_unique<FilesWithUrls>(local);
}

void begin_opening(const std::string& path) {
  if (is_url(path)) Server::reconsider(path);
  begin_pass_over(path);
}

void begin_pass_over(const std::string& path) {
  if (is_url(path)) forget_objects();
}

void visit_url_folder(const std::string& folder, const std::function<bool(FolderEntry)>& visit) {
  if (!can_be_listed(folder)) {
    throw UsageError(
        fmt::format("Cannot list {}: a web server has no listing. Name the images with ImageList, "
                    "or the shards with a pattern such as {{000..099}}.tar, or reach a bucket by "
                    "s3://.",
                    printable(folder)));
  }
  bool exists = folder == url_origin(folder);
  // A long listing is no stall, so each page counts as a request of its own.
  std::optional<PendingRequest> pending(std::in_place, folder);
  list_and_remember(folder, [&](ListingPage& page) {
    pending.emplace(folder);
    exists = exists || page.has_marker || !page.names.empty();
    return std::ranges::all_of(page.names, [&](ListedName& entry) {
      // No file system has a name for the keys with two slashes in a row.
      const FileKind kind = entry.name == "/" ? FileKind::kOther
                            : entry.is_folder ? FileKind::kFolder
                                              : FileKind::kFile;
      return visit({std::move(entry.name), kind});
    });
  });
  if (exists) return;
  throw IoError(ENOENT,
                fmt::format("Cannot list {}: the bucket \"{}\" has no key under that folder. "
                            "Check the path.",
                            printable(folder), printable(url_authority(folder))));
}

}  // namespace stoker

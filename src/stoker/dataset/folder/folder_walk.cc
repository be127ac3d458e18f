#include "stoker/dataset/folder/folder_walk.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/dataset/store/index_limit.h"
#include "stoker/os/cancellation.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/parallel.h"
#include "stoker/storage/path.h"
#include "stoker/storage/stamp.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// The listing threads mostly wait for a server, so there are more of them than CPUs.
constexpr size_t kListingThreads = 64;

// In lower case, with the dot.
std::string extension_of_name(std::string_view name) {
  return lower_case(name.substr(std::min(name.rfind('.'), name.size())));
}

bool is_image_extension(std::string_view extension) {
  constexpr std::array<std::string_view, 9> kTorchvisions = {
      ".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"};
  return std::ranges::find(kTorchvisions, extension) != kTorchvisions.end();
}

// What desktops leave behind. torchvision ignores these or fails on them, so they need no warning.
bool is_litter(std::string_view name, FileKind kind) {
  if (kind == FileKind::kFolder) return name == "__MACOSX";
  return name.starts_with("._") || name == ".DS_Store" || name == "Thumbs.db" ||
         name == "desktop.ini";
}

void append_paths(std::vector<std::string>& to, const std::vector<std::string>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

bool is_image_name(std::string_view name) {
  return is_image_extension(extension_of_name(name)) && !is_litter(name, FileKind::kFile);
}

bool comes_before(std::string_view a, std::string_view b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  const int byte_a = in_a == a.end() ? -1 : static_cast<uint8_t>(*in_a);
  const int byte_b = in_b == b.end() ? -1 : static_cast<uint8_t>(*in_b);
  if (byte_a < 0x80 && byte_b < 0x80) return byte_a < byte_b;
  while (!a.empty() && !b.empty()) {
    const char32_t point_a = take_code_point(a);
    const char32_t point_b = take_code_point(b);
    if (point_a != point_b) return point_a < point_b;
  }
  return !b.empty();
}

struct FolderWalk::Folder {
  // An entry whose kind takes a request.
  struct Link {
    std::string_view name;
    FileKind leads_to = FileKind::kMissing;
  };

  void sort_out() {
    auto link = links.begin();
    for (std::string_view rest = entries; !rest.empty();) {
      const EntryView entry = take_entry(rest);
      const FileKind kind = entry.kind == FileKind::kLink ? link++->leads_to : entry.kind;
      const bool wanted = !is_litter(entry.name, kind) && add(entry.name, kind);
      is_image.push_back(wanted);
      images += wanted ? 1 : 0;
      name_bytes += wanted ? path.size() + 1 + entry.name.size() : 0;
    }
    links = std::vector<Link>();
  }

  // Whether it is a sample.
  bool add(std::string_view name, FileKind kind) {
    const auto note = [&](std::vector<std::string>& paths) {
      paths.push_back(join_path(path, name));
    };
    if (kind == FileKind::kFolder) {
      note(name.starts_with('.') ? notes.hidden_folders : subfolders);
    } else if (kind == FileKind::kMissing) {
      note(notes.dangling_links);
    } else if (kind == FileKind::kOther) {
      note(notes.special_files);
    } else if (!image_extension.empty() && name.ends_with(image_extension)) {
      return true;
    } else if (const std::string extension = extension_of_name(name);
               !is_image_extension(extension)) {
      // A README beside the classes is no lost sample.
      if (parent != nullptr) ++notes.other_files[extension];
    } else if (parent == nullptr) {
      note(notes.images_in_root);
    } else {
      image_extension = name.substr(name.size() - extension.size());
      return true;
    }
    return false;
  }

  std::string path;  // relative to the root
  const Folder* parent = nullptr;
  size_t top = 0;

  FileStatus status;
  bool has_true_times = false;  // which change with its entries
  bool was_kept = false;
  bool may_be_kept = false;
  std::string listed;
  std::string_view entries;  // sorted; in `listed` or in the kept listing
  std::vector<Link> links;

  std::vector<bool> is_image;        // for each entry
  std::string_view image_extension;  // the last sample's, which the next one mostly shares
  uint64_t images = 0;
  uint64_t name_bytes = 0;
  std::vector<std::string> subfolders;  // their paths
  ListingNotes notes;
};

FolderWalk::FolderWalk(FileSystem& files, std::string root, const std::string& cache,
                       const std::atomic<bool>* cancelled)
    : files_(files),
      root_(std::move(root)),
      cancelled_(cancelled),
      listing_cache_(files, is_url(root_) ? "" : cache, root_),
      above_(folder_and_parents(files, root_)) {
  folders_.push_back(std::make_unique<Folder>());
  read_from(0);
}

FolderWalk::~FolderWalk() = default;

std::vector<std::string> FolderWalk::tops() const { return folders_[0]->subfolders; }

void FolderWalk::descend() {
  for (size_t next = 0; next < folders_.size();) {
    const size_t level = folders_.size();
    for (; next < level; ++next) {
      const Folder& parent = *folders_[next];
      for (size_t i = 0; i < parent.subfolders.size(); ++i) {
        Folder& folder = *folders_.emplace_back(std::make_unique<Folder>());
        folder.path = parent.subfolders[i];
        folder.parent = &parent;
        folder.top = next == 0 ? i : parent.top;
      }
    }
    read_from(level);
  }
  keep();

  // By whole path, so a/b-c comes before a/b/c.
  trees_.resize(folders_[0]->subfolders.size());
  for (size_t i = 1; i < folders_.size(); ++i) trees_[folders_[i]->top].push_back(&*folders_[i]);
  for (auto& tree : trees_) std::ranges::sort(tree, comes_before, &Folder::path);
}

NameTable FolderWalk::make_table() const {
  NameTable names;
  names.reserve(images_, name_bytes_);
  return names;
}

void FolderWalk::add_images(size_t top, NameTable& names) const {
  for (const Folder* folder : trees_[top]) {
    std::string path = folder->path + '/';
    std::string_view rest = folder->entries;
    for (const bool is_image : folder->is_image) {
      const std::string_view name = take_entry(rest).name;
      if (!is_image) continue;
      path.resize(folder->path.size() + 1);
      names.add(path.append(name));
    }
  }
}

ListingNotes FolderWalk::notes() const {
  ListingNotes all = folders_[0]->notes;
  for (const auto& tree : trees_) {
    for (const Folder* folder : tree) {
      const ListingNotes& notes = folder->notes;
      append_paths(all.hidden_folders, notes.hidden_folders);
      append_paths(all.loops, notes.loops);
      append_paths(all.dangling_links, notes.dangling_links);
      append_paths(all.special_files, notes.special_files);
      for (const auto& [extension, count] : notes.other_files) all.other_files[extension] += count;
    }
  }
  return all;
}

void FolderWalk::read_from(size_t first) {
  const size_t count = folders_.size() - first;
  std::atomic<uint64_t> listed_bytes = index_bytes_;
  for_each_in_parallel(count, kListingThreads, [&](size_t i) {
    read(*folders_[first + i]);
    check_index_size(root_, listed_bytes += sizeof(Folder) + folders_[first + i]->entries.size());
  });
  follow_links(first);
  for_each_in_parallel(count, static_cast<size_t>(rank_cpus()),
                       [&](size_t i) { folders_[first + i]->sort_out(); });
  for (size_t i = first; i < folders_.size(); ++i) {
    images_ += folders_[i]->images;
    name_bytes_ += folders_[i]->name_bytes;
  }
  index_bytes_ = folders_.size() * sizeof(Folder) + name_bytes_ + images_ * 2 * sizeof(uint64_t);
  check_index_size(root_, index_bytes_);
}

void FolderWalk::read(Folder& folder) const {
  check_cancelled();
  const std::string path = folder.parent == nullptr ? root_ : join_path(root_, folder.path);
  // A bucket has no links and its folders have no times, so only their entries matter.
  if (is_url(path)) return list(folder, path);
  folder.status = listing_cache_.is_on() ? files_.current_status(path) : files_.status(path);

  bool is_loop = folder.parent != nullptr && std::ranges::count(above_, folder.status.id) > 0;
  for (const Folder* above = folder.parent; above != nullptr; above = above->parent) {
    is_loop = is_loop || above->status.id == folder.status.id;
  }
  if (is_loop) {
    folder.notes.loops.push_back(folder.path);
    return;
  }

  const Folder* parent = folder.parent;
  folder.has_true_times = parent != nullptr && parent->status.id.device == folder.status.id.device
                              ? parent->has_true_times
                              : listing_cache_.is_on() && files_.mount(path).updates_folder_times();
  const auto entries = listing_cache_.find(folder.path, folder.status.stamp);
  if (entries && folder.has_true_times) {
    folder.entries = *entries;
    folder.was_kept = folder.may_be_kept = true;
  } else {
    list(folder, path);
  }
  for (std::string_view rest = folder.entries; !rest.empty();) {
    const EntryView entry = take_entry(rest);
    if (entry.kind == FileKind::kLink) folder.links.push_back({entry.name});
  }
}

// The stamp is older than the entries, so a change meanwhile only has the folder listed again.
void FolderWalk::list(Folder& folder, const std::string& path) const {
  const FileStamp& stamp = folder.status.stamp;
  // Some mounts of archives and object stores give folders no times.
  folder.may_be_kept = folder.has_true_times && stamp.changed != 0 && settle(stamp);
  const CancelRequestsWhen cancellation(cancelled_);
  std::vector<FolderEntry> entries = files_.list(path);
  std::ranges::sort(entries, comes_before, &FolderEntry::name);
  size_t size = 0;
  for (const FolderEntry& entry : entries) size += entry.name.size() + 2;
  folder.listed.reserve(size);
  for (const FolderEntry& entry : entries) append_entry(entry.kind, entry.name, folder.listed);
  folder.entries = folder.listed;
}

void FolderWalk::follow_links(size_t first) {
  std::vector<std::pair<const Folder*, Folder::Link*>> links;
  for (size_t i = first; i < folders_.size(); ++i) {
    for (Folder::Link& link : folders_[i]->links) links.emplace_back(&*folders_[i], &link);
  }
  for_each_in_parallel(links.size(), kListingThreads, [&](size_t i) {
    check_cancelled();
    const auto [folder, link] = links[i];
    link->leads_to = files_.status(join_path(root_, join_path(folder->path, link->name))).kind;
  });
}

void FolderWalk::check_cancelled() const {
  if (cancelled_ != nullptr && *cancelled_) {
    throw IoError(ECANCELED, "The listing of " + printable(root_) + " was cancelled.");
  }
}

void FolderWalk::keep() const {
  std::vector<CachedFolder> folders;
  bool is_new = false;
  for (const auto& folder : folders_) {
    if (!folder->may_be_kept) continue;
    folders.push_back({folder->path, folder->status.stamp, folder->entries});
    is_new = is_new || !folder->was_kept;
  }
  if (is_new || folders.size() != listing_cache_.size()) listing_cache_.replace(folders);
}

}  // namespace stoker

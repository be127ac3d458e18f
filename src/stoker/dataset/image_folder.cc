#include "stoker/dataset/image_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/base/text.h"
#include "stoker/dataset/listing_notes.h"
#include "stoker/dataset/pack_layout.h"
#include "stoker/storage/path.h"

namespace stoker {
namespace {

// Python's order of file names, by code point. That of bytes differs where a name is not UTF-8.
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

// In lower case, with the dot.
std::string extension_of_name(std::string_view name) {
  std::string extension(name.substr(std::min(name.rfind('.'), name.size())));
  for (char& c : extension) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return extension;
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

// The names in one folder, sorted.
struct Folder {
  std::string path;  // relative to the root
  std::vector<std::string> images;
  std::vector<std::string> subfolders;
};

class Walker {
 public:
  Walker(FileSystem& files, const std::string& root, ListingNotes& notes)
      : files_(files), root_(root), notes_(notes), above_(folder_and_parents(files, root)) {}

  Folder read(const std::string& path) {
    std::vector<FolderEntry> entries = files_.list(path.empty() ? root_ : join_path(root_, path));
    std::ranges::sort(entries, comes_before, &FolderEntry::name);
    Folder folder{path, {}, {}};
    for (FolderEntry& entry : entries) {
      if (entry.kind == FileKind::kLink || entry.kind == FileKind::kUnknown) {
        entry.kind = files_.status(join_path(root_, join_path(path, entry.name))).kind;
      }
      if (!is_litter(entry.name, entry.kind)) add(std::move(entry), folder);
    }
    return folder;
  }

  // `path` and all under it, in torchvision's order: by whole path, so a/b-c comes before a/b/c.
  std::vector<Folder> read_tree(const std::string& path) {
    std::vector<Folder> tree;
    descend(path, tree);
    std::ranges::sort(tree, comes_before, &Folder::path);
    return tree;
  }

 private:
  void add(FolderEntry entry, Folder& folder) {
    const auto note = [&](std::vector<std::string>& paths) {
      paths.push_back(join_path(folder.path, entry.name));
    };
    if (entry.kind == FileKind::kFolder && entry.name.starts_with('.')) {
      note(notes_.hidden_folders);
    } else if (entry.kind == FileKind::kFolder) {
      folder.subfolders.push_back(std::move(entry.name));
    } else if (entry.kind == FileKind::kMissing) {
      note(notes_.dangling_links);
    } else if (entry.kind == FileKind::kOther) {
      note(notes_.special_files);
    } else if (const std::string extension = extension_of_name(entry.name);
               is_image_extension(extension)) {
      folder.images.push_back(std::move(entry.name));
    } else if (!folder.path.empty()) {  // a README beside the classes is no lost sample
      ++notes_.other_files[extension];
    }
  }

  void descend(const std::string& path, std::vector<Folder>& tree) {
    const FileId id = files_.status(join_path(root_, path)).id;
    if (std::ranges::find(above_, id) != above_.end()) {
      notes_.loops.push_back(path);
      return;
    }
    above_.push_back(id);
    Folder folder = read(path);
    for (const std::string& name : folder.subfolders) descend(join_path(path, name), tree);
    tree.push_back(std::move(folder));
    above_.pop_back();
  }

  FileSystem& files_;
  const std::string& root_;
  ListingNotes& notes_;
  std::vector<FileId> above_;  // the folders that contain the one being read
};

}  // namespace

ImageFolder list_image_folder(const std::string& root, FileSystem& files) {
  std::string absolute_root = absolute_path(root);
  ListingNotes notes;
  Walker walker(files, absolute_root, notes);
  Folder top = walker.read("");
  notes.images_in_root = std::move(top.images);
  std::vector<std::string> classes = std::move(top.subfolders);

  NameTable names;
  std::vector<int64_t> labels;
  for (size_t label = 0; label < classes.size(); ++label) {
    for (const Folder& folder : walker.read_tree(classes[label])) {
      for (const std::string& image : folder.images) names.add(join_path(folder.path, image));
    }
    if (labels.size() == names.size()) notes.empty_classes.push_back(classes[label]);
    labels.resize(names.size(), static_cast<int64_t>(label));
  }

  if (labels.empty()) {
    if (files.status(join_path(absolute_root, shard_name(0))).kind == FileKind::kFile) {
      throw UsageError(fmt::format("{} is a pack, not a folder of images. Open it with Shards.",
                                   printable(absolute_root)));
    }
    throw UsageError(explain_no_images(notes, absolute_root, classes));
  }
  std::vector<std::string> warnings = warnings_of(notes, absolute_root, classes);
  return {std::make_shared<const FileStore>(std::move(absolute_root), std::move(names), files),
          Labels::of_classes(labels), std::move(classes), std::move(warnings)};
}

}  // namespace stoker

#include "stoker/dataset/image_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <string_view>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/dataset/folder/folder_walk.h"
#include "stoker/dataset/folder/listing_notes.h"
#include "stoker/dataset/pack/pack_layout.h"
#include "stoker/os/pages.h"
#include "stoker/storage/path.h"
#include "stoker/storage/url_files.h"
#include "stoker/text/text.h"
#include "stoker/text/unicode.h"

namespace stoker {
namespace {

using ClassNames = std::vector<std::string>;

[[noreturn]] void refuse_empty(FileSystem& files, const std::string& root,
                               const ListingNotes& notes, const ClassNames& folders) {
  if (files.status(join_path(root, shard_name(0))).kind == FileKind::kFile) {
    throw UsageError(
        fmt::format("{} is a pack, not a folder of images. Open it with Shards.", printable(root)));
  }
  throw UsageError(explain_no_images(notes, root, folders));
}

}  // namespace

std::vector<size_t> match_classes(const ClassNames& folders, const ClassNames& classes,
                                  const std::string& root) {
  std::map<std::string_view, size_t> by_bytes;
  std::map<std::u32string, size_t> by_letters;
  for (size_t label = 0; label < classes.size(); ++label) {
    if (!by_bytes.emplace(classes[label], label).second) {
      throw UsageError(fmt::format("The classes name \"{}\" twice. Give each class once.",
                                   printable(classes[label])));
    }
    by_letters.emplace(decompose(classes[label]), label);
  }

  std::vector<size_t> labels;
  ClassNames unknown;
  for (const std::string& folder : folders) {
    if (const auto same = by_bytes.find(folder); same != by_bytes.end()) {
      labels.push_back(same->second);
    } else if (const auto alike = by_letters.find(decompose(folder)); alike != by_letters.end()) {
      labels.push_back(alike->second);
    } else {
      unknown.push_back(folder);
    }
  }
  if (unknown.empty()) return labels;
  throw UsageError(fmt::format(
      "{} has folders that are not among the {} given classes: {}. Add them to the classes, or "
      "move them out of it.",
      printable(root), classes.size(), some_of(unknown)));
}

ImageFolder list_image_folder(const std::string& root, const ListingOptions& options,
                              FileSystem& files) {
  std::string absolute_root = absolute_path(root);
  begin_opening(absolute_root);
  if (!options.cache.empty() && lies_within(files, options.cache, absolute_root)) {
    throw UsageError(fmt::format(
        "The cache {} lies within the dataset, {}, and would become a part of it. Choose a place "
        "outside.",
        printable(options.cache), printable(absolute_root)));
  }
  FolderWalk walk(files, absolute_root, options.cache, options.cancelled.get());
  const ClassNames folders = walk.tops();
  ClassNames classes = options.classes.value_or(folders);
  const std::vector<size_t> label_of = match_classes(folders, classes, absolute_root);
  walk.descend();

  // By the classes' names, not the disk's spelling of them, so that copies give the same order.
  std::vector<size_t> order(folders.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](size_t a, size_t b) {
    if (label_of[a] == label_of[b]) return a < b;
    return comes_before(classes[label_of[a]], classes[label_of[b]]);
  });
  ListingNotes notes = walk.notes();
  NameTable names = walk.make_table();
  std::vector<uint64_t> ends;
  for (const size_t top : order) {
    const uint64_t start = names.size();
    walk.add_images(top, names);
    if (names.size() == start) notes.empty_classes.push_back(folders[top]);
    ends.push_back(names.size());
  }
  if (names.size() == 0) refuse_empty(files, absolute_root, notes, folders);

  Bytes labels(names.size() * sizeof(int64_t));
  prefer_huge_pages(labels.data(), labels.size());
  for (uint64_t run = 0, row = 0; run < order.size(); ++run) {
    const auto label = static_cast<int64_t>(label_of[order[run]]);
    for (; row < ends[run]; ++row) store(labels.data() + row * sizeof label, label);
  }
  std::vector<std::string> warnings =
      warnings_of(notes, absolute_root, options.classes ? ClassNames() : classes);
  uint64_t other_files = 0;
  for (const auto& [extension, count] : notes.other_files) other_files += count;
  return {std::make_shared<const FileStore>(std::move(absolute_root), std::move(names), files),
          Labels(DType::kInt64, {}, std::move(labels)),
          std::move(classes),
          std::move(warnings),
          notes.images_in_root.size(),
          other_files};
}

}  // namespace stoker

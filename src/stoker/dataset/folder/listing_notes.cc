#include "stoker/dataset/folder/listing_notes.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <string_view>
#include <utility>

#include "stoker/text/text.h"
#include "stoker/text/unicode.h"

namespace stoker {
namespace {

// "12 .txt", the most frequent first.
std::vector<std::string> counts_of(const std::map<std::string, uint64_t>& by_extension) {
  std::vector<std::pair<std::string, uint64_t>> sorted(by_extension.begin(), by_extension.end());
  std::ranges::stable_sort(sorted,
                           [](const auto& a, const auto& b) { return a.second > b.second; });
  std::vector<std::string> counts;
  counts.reserve(sorted.size());
  for (const auto& [extension, count] : sorted) {
    counts.push_back(fmt::format("{} {}", count, extension.empty() ? "without one" : extension));
  }
  return counts;
}

bool is_number(const std::string& name) {
  return std::ranges::all_of(name, [](char c) { return c >= '0' && c <= '9'; });
}

bool is_smaller_number(std::string_view a, std::string_view b) {
  a.remove_prefix(std::min(a.find_first_not_of('0'), a.size()));
  b.remove_prefix(std::min(b.find_first_not_of('0'), b.size()));
  return a.size() != b.size() ? a.size() < b.size() : a < b;
}

}  // namespace

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    text.append(i > 0 ? ", " : "").append(printable(names[i]));
  }
  if (names.size() > kShown) text += fmt::format(" and {} more", names.size() - kShown);
  return text;
}

std::vector<std::string> warnings_of(const ListingNotes& notes, const std::string& root,
                                     const std::vector<std::string>& sorted_classes) {
  std::vector<std::string> warnings;
  const auto warn = [&](std::string_view what, const std::vector<std::string>& names,
                        std::string_view remark = "") {
    if (names.empty()) return;
    warnings.push_back(fmt::format("{}: {}: {}.{}", printable(root), what, some_of(names), remark));
  };

  const bool labels_shift = std::ranges::any_of(
      notes.hidden_folders, [](const auto& path) { return path.find('/') == std::string::npos; });
  warn("skipped hidden folders", notes.hidden_folders,
       labels_shift ? " torchvision takes them for classes, so its labels differ from these."
                    : " torchvision reads them, so its samples may differ from these.");
  warn("these classes have no images and keep their labels", notes.empty_classes);
  warn("did not follow links to a folder that contains them", notes.loops);
  warn("left out links that lead nowhere", notes.dangling_links);
  warn("left out pipes, sockets or devices", notes.special_files);
  warn("left out images that are in no class folder", notes.images_in_root);
  warn("left out files by their extension", counts_of(notes.other_files));

  if (std::ranges::all_of(sorted_classes, is_number)) {
    const auto late = std::ranges::is_sorted_until(sorted_classes, is_smaller_number);
    if (late != sorted_classes.end()) {
      const auto label = late - sorted_classes.begin();
      warnings.push_back(fmt::format(
          "{}: classes are sorted as text, as in torchvision, so \"{}\" has label {} and \"{}\" "
          "has label {}. For another order, pass classes=sorted(dataset.classes, key=int) to "
          "ImageFolder, or --classes to `stoker pack`.",
          printable(root), late[-1], label - 1, *late, label));
    }
  }

  std::vector<std::string> decomposed;
  std::ranges::copy_if(sorted_classes, std::back_inserter(decomposed), has_decomposed_letter);
  warn("these classes are spelt with letters in parts (NFD), as some of macOS's disks do it",
       decomposed,
       " A copy that spells them whole (NFC) may sort them otherwise, and so get other labels. To "
       "fix the labels, pass classes= to ImageFolder, or --classes to `stoker pack`.");
  return warnings;
}

std::string explain_no_images(const ListingNotes& notes, const std::string& root,
                              const std::vector<std::string>& classes) {
  if (!notes.images_in_root.empty()) {
    return fmt::format(
        "{} holds its images directly ({}), with none in a class folder. Put them in a folder for "
        "each class, or give their paths and labels to ImageList.",
        printable(root), some_of(notes.images_in_root));
  }
  std::string text = fmt::format(
      "{} has no {}. Images are expected as in {}/cat/1.jpg; ImageList takes files of any name.",
      printable(root), classes.empty() ? "class folders" : "images in its class folders",
      printable(root));
  for (const std::string& warning : warnings_of(notes, root, {})) text.append("\n").append(warning);
  return text;
}

}  // namespace stoker

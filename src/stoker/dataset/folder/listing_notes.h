#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace stoker {

// What the listing of an image folder left out or found doubtful. Paths are relative to the root.
struct ListingNotes {
  std::vector<std::string> hidden_folders;
  std::vector<std::string> empty_classes;
  std::vector<std::string> loops;
  std::vector<std::string> dangling_links;
  std::vector<std::string> special_files;
  std::vector<std::string> images_in_root;
  std::map<std::string, uint64_t> other_files;  // by extension
};

// For a message: "a, b, c, d, e and 7 more".
std::string some_of(const std::vector<std::string>& names);

// One printable paragraph for each kind of note, however many files it is about. `sorted_classes`
// are those whose labels come from sorting their names.
std::vector<std::string> warnings_of(const ListingNotes& notes, const std::string& root,
                                     const std::vector<std::string>& sorted_classes);

// Why a listing found no sample, and what to do.
std::string explain_no_images(const ListingNotes& notes, const std::string& root,
                              const std::vector<std::string>& classes);

}  // namespace stoker

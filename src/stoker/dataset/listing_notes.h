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

// One printable paragraph for each kind of note, however many files it is about.
std::vector<std::string> warnings_of(const ListingNotes& notes, const std::string& root,
                                     const std::vector<std::string>& classes);

// Why a listing found no sample, and what to do.
std::string explain_no_images(const ListingNotes& notes, const std::string& root,
                              const std::vector<std::string>& classes);

}  // namespace stoker

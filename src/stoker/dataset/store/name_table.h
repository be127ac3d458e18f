#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// A compact list of paths: each takes two bytes more than its text.
class NameTable {
 public:
  NameTable() = default;
  // Rebuilds a table from another's blob(). Throws DataError if the last name has no zero byte.
  explicit NameTable(std::string blob);

  // Makes room for `count` names of `text_bytes` in all.
  void reserve(uint64_t count, uint64_t text_bytes);
  // Throws UsageError if `name` holds a zero byte, as no path does.
  void add(std::string_view name);
  // Frees the memory that add() had reserved.
  void shrink_to_fit();

  uint64_t size() const { return size_; }
  // Valid until the table changes or moves.
  std::string_view operator[](uint64_t index) const;
  // All names, each followed by a zero byte.
  const std::string& blob() const { return blob_; }

 private:
  // Counts the name that starts at this place in the blob.
  void note(size_t start);

  std::string blob_;
  std::vector<uint64_t> starts_;  // of every eighth name; the rest are found from there
  uint64_t size_ = 0;
};

}  // namespace stoker

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// Millions of paths at nine bytes each beyond their text.
class NameTable {
 public:
  NameTable() = default;
  // From another table's blob(). Throws DataError if the last name has no end.
  explicit NameTable(std::string blob);

  // Makes room for `count` names of `text_bytes` in all.
  void reserve(uint64_t count, uint64_t text_bytes);
  // Throws UsageError if `name` holds a zero byte, as no path does.
  void add(std::string_view name);
  // Returns the memory that add() had reserved.
  void shrink_to_fit();

  uint64_t size() const { return ends_.size(); }
  // Valid until the table changes or moves.
  std::string_view operator[](uint64_t index) const;
  // All names, each followed by a zero byte.
  const std::string& blob() const { return blob_; }

 private:
  std::string blob_;
  std::vector<uint64_t> ends_;  // where each name's zero byte is
};

}  // namespace stoker

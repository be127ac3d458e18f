#pragma once

#include <cstdint>
#include <vector>

#include "stoker/dataset/record/record_table.h"
#include "stoker/dataset/store/name_table.h"
#include "stoker/dataset/store/record.h"

namespace stoker {

// Where a member's bytes are.
enum class MemberPlace : uint8_t {
  kShard,
  kCells,  // in the shard's file of cells (table_cells.h)
  kFile,   // in a file of their own, whose path is in the file of cells
};

// Stored as it is in memory.
struct ListedMember {
  // A size that does not fit is still over any limit.
  static ListedMember of(uint16_t field, uint64_t offset, uint64_t size,
                         MemberPlace place = MemberPlace::kShard);

  uint64_t offset = 0;
  uint64_t size : 46 = 0;
  uint64_t place : 2 = 0;
  uint64_t field : 16 = 0;
};
static_assert(sizeof(ListedMember) == 16);

// The rows of one tar or table. A Member's number is its place in `listed`.
struct MemberList final : RecordIndex {
  // Throws DataError for what write() did not give.
  static MemberList read(RecordReader& record);
  void write(RecordWriter& record) const;

  // Ends the row that has the members since the last call.
  void end_row() { ends.push_back(static_cast<uint32_t>(listed.size())); }
  uint32_t start_of(uint64_t row) const { return row == 0 ? 0 : ends[row - 1]; }

  uint64_t size() const override { return ends.size(); }
  const Fields& fields() const override { return field_infos; }
  std::string key(uint64_t row) const override;
  void members(uint64_t row, Members& out) const override;

  Fields field_infos;
  NameTable keys;  // none for a table, whose rows have numbers
  std::vector<uint32_t> ends;
  std::vector<ListedMember> listed;
};

}  // namespace stoker

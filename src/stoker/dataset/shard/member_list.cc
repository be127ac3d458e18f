#include "stoker/dataset/shard/member_list.h"

#include <algorithm>
#include <string>

namespace stoker {

ListedMember ListedMember::of(uint16_t field, uint64_t offset, uint64_t size, MemberPlace place) {
  constexpr uint64_t kLargest = (uint64_t{1} << 46) - 1;
  return {offset, std::min(size, kLargest) & kLargest, static_cast<uint64_t>(place) & 3U, field};
}

MemberList MemberList::read(RecordReader& record) {
  MemberList list;
  for (uint64_t left = record.number(); left > 0; --left) {
    FieldInfo& field = list.field_infos.emplace_back();
    field.spelling = as_text(record.block());
    const uint64_t type = record.number();
    RecordReader::require(type < kFieldTypes);
    field.type = static_cast<FieldType>(type);
    field.is_column = record.number() != 0;
    field.mode = as_text(record.block());
    for (uint64_t names = record.number(); names > 0; --names) {
      field.classes.emplace_back(as_text(record.block()));
    }
  }
  list.keys = NameTable(std::string(as_text(record.block())));
  list.ends = record.table<uint32_t>();
  list.listed = record.table<ListedMember>();
  RecordReader::require(list.keys.size() == 0 || list.keys.size() == list.size());
  RecordReader::require(std::ranges::is_sorted(list.ends) &&
                        list.start_of(list.size()) == list.listed.size());
  RecordReader::require(std::ranges::all_of(list.listed, [&](const ListedMember& member) {
    return member.field < list.field_infos.size() &&
           member.place <= static_cast<uint64_t>(MemberPlace::kFile);
  }));
  return list;
}

void MemberList::write(RecordWriter& record) const {
  record.add_number(field_infos.size());
  for (const FieldInfo& field : field_infos) {
    record.add_block(as_bytes(field.spelling));
    record.add_number(static_cast<uint64_t>(field.type));
    record.add_number(field.is_column ? 1 : 0);
    record.add_block(as_bytes(field.mode));
    record.add_number(field.classes.size());
    for (const std::string& name : field.classes) record.add_block(as_bytes(name));
  }
  record.add_block(as_bytes(keys.blob()));
  record.add_block(raw_rows(ends));
  record.add_block(raw_rows(listed));
}

std::string MemberList::key(uint64_t row) const {
  return keys.size() == 0 ? std::to_string(row) : std::string(keys[row]);
}

void MemberList::members(uint64_t row, Members& out) const {
  out.clear();
  for (uint32_t number = start_of(row); number < ends[row]; ++number) {
    out.push_back({static_cast<uint32_t>(listed[number].field), number});
  }
}

}  // namespace stoker

#include "stoker/dataset/pack/pack_layout.h"

#include <fmt/format.h>

#include "stoker/text/text.h"

namespace stoker {

std::string shard_name(uint64_t number) { return fmt::format("shard-{:06}.tar", number); }

bool is_shard_name(std::string_view name) {
  return name.size() == 16 && name.starts_with("shard-") && name.ends_with(".tar") &&
         name.find_first_not_of("0123456789", 6) == 12;
}

DataError damaged_pack(std::string_view path, std::string_view cause) {
  return DataError(fmt::format(
      "{} is damaged: {}.\nCopy the file again, or make the pack anew with `stoker pack`.",
      printable(path), cause));
}

DataError unfinished_pack(std::string_view folder) {
  return DataError(fmt::format(
      "{} is an unfinished pack. Wait for `stoker pack` to end, or run it again if it was stopped.",
      printable(folder)));
}

void check_size(std::string_view path, uint64_t size, const FileRecord& record) {
  if (size == record.size) return;
  throw damaged_pack(path,
                     fmt::format("it is {}, with {} bytes where the manifest says {}",
                                 size < record.size ? "cut short" : "too long", size, record.size));
}

}  // namespace stoker

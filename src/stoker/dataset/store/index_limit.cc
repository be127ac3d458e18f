#include "stoker/dataset/store/index_limit.h"

#include <fmt/format.h>

#include "stoker/base/error.h"
#include "stoker/storage/byte_count.h"
#include "stoker/text/text.h"

namespace stoker {

void check_index_size(std::string_view path, uint64_t bytes) {
  if (bytes <= kMaxIndexBytes) return;
  throw DataError(fmt::format(
      "{} is too large: its index takes {} or more, and the limit is {}. Split the dataset, and "
      "join the parts with torch's ConcatDataset.",
      printable(path), format_bytes(bytes), format_bytes(kMaxIndexBytes)));
}

}  // namespace stoker

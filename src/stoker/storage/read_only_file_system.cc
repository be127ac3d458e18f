#include "stoker/storage/read_only_file_system.h"

#include <fmt/format.h>

#include "stoker/base/error.h"
#include "stoker/storage/byte_count.h"
#include "stoker/text/text.h"

namespace stoker {

void read_file(ReadOnlyFileSystem& files, const std::string& path, uint64_t max_size, Bytes& out) {
  if (files.fetch(path, max_size, out)) return;
  const auto file = files.open(path);
  if (file->size() > max_size) {
    throw DataError(fmt::format("{} {}.", printable(path), too_large(file->size(), max_size)));
  }
  out.reset(file->size());
  out.resize(file->read(0, out.span()));
}

}  // namespace stoker

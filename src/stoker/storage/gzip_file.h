#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/storage/read_only_file_system.h"

namespace stoker {

bool starts_as_gzip(ByteView bytes);

// The content of a gzip file, whose size() is still the compressed one. Reads take turns, and are
// quick only roughly in order. It holds up to 80 MB. A read throws a DataError that names `path` if
// the file is damaged; the checksum is compared when one reaches the end.
std::unique_ptr<ReadableFile> unzipped(std::unique_ptr<ReadableFile> file, std::string path);

}  // namespace stoker

#pragma once

#include <string>

#include "stoker/dataset/pack/pack_writer.h"

namespace stoker {

// A few printable lines, each with its newline, on what write_pack() did.
std::string summary_of(const PackReport& report, const PackOptions& options, size_t classes,
                       const std::string& path);

}  // namespace stoker

#pragma once

#include <memory>

#include "stoker/base/descriptor.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// Returns the descriptor that the process already shares for the file `id`, and closes `file`. If
// there is none, `file` becomes it. Users must not depend on the descriptor's position, flags or
// locks. Any thread may call it, also in a forked child.
std::shared_ptr<const Descriptor> share_descriptor(FileId id, Descriptor file);

}  // namespace stoker

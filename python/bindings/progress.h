// Long work that shows its progress, and stops on Ctrl-C.
#pragma once

#include <cstdint>
#include <functional>

#include "bindings.h"

namespace stoker {

// The work calls it at least ten times a second. It throws once Python has stopped waiting.
using ReportProgress = std::function<void(uint64_t done, uint64_t total)>;

// As run_interruptibly(), so `work` must own all that it uses. Meanwhile it calls Python's
// `show(done, total)` five times a second.
void run_with_progress(std::function<void(const ReportProgress&)> work, nb::handle show);

}  // namespace stoker

#pragma once

#include <memory>
#include <string>

#include "stoker/watch/mpi/recorder.h"

namespace stoker::watch::mpi {

// Leads the MPI calls of the loaded module at `client` through a recorder, which lives as long as
// the process. Call it once, on the main thread. Throws Error, and has then changed nothing that
// matters.
//
// It redirects the module's own imports. A preloaded library would have to define every function,
// and mpi4py would then call those that the real MPI lacks.
Recorder& interpose(const std::string& client, std::shared_ptr<Journal> journal);

// Tells the recorder if another library that calls MPI has been loaded. Each recorded call does
// this too. Any thread may call it.
void look_for_other_callers();

}  // namespace stoker::watch::mpi

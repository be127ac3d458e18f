#pragma once

#include <CLI/CLI.hpp>

#include "stoker/ledger/job_settings.h"

namespace stoker::cli {

// --record, --every, --deterministic and --seed. `settings` must outlive the parsing.
void add_record_options(CLI::App& command, ledger::JobSettings& settings);

// After a job that should have left a ledger.
void warn_if_unrecorded(const ledger::JobSettings& settings);

}  // namespace stoker::cli

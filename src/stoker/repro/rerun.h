// Compares a new run with an earlier one. Everything here throws as ledger/compare.h does.
#pragma once

#include "stoker/ledger/reader.h"
#include "stoker/ledger/report.h"
#include "stoker/repro/runner.h"

namespace stoker::repro {

// The lowest rank's first ledger, read up to its first step. None if it has no step.
std::optional<ledger::Reader> read_start(const std::string& folder);
// A fact as it was in the first step; empty if there is none.
std::string first_fact(const std::string& folder, std::string_view key);

// Why the recording of one of the run's processes stopped, if it did.
std::optional<ledger::Cause> why_recording_stopped(const std::string& folder);

// A report that is not "identical", if the run failed, took no step or was not recorded to its end.
std::optional<ledger::Report> fault_of(const FinishedRun& run);
// Whether the report tells nothing about repeating, like one from fault_of().
bool is_fault(const ledger::Report& report);

// Compares two runs. Unlike `stoker diff`, it counts a run that resumes from the other's weights as
// different.
ledger::Report compare_from_start(const std::string& original, const std::string& rerun);

struct Rerun {
  FinishedRun run;
  ledger::Report report;  // the original is A
};

// Runs the command, and ends it soon after its first step that differs from `original`. The plan's
// is_enough is still asked.
Rerun run_against(Runner& runner, const std::string& original, RunPlan plan);

}  // namespace stoker::repro

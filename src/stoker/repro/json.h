// The outcomes for programs, as docs/reference/repro.md specifies them. Each ends in a newline.
#pragma once

#include "stoker/repro/audit.h"
#include "stoker/repro/inquiry.h"
#include "stoker/repro/seeds.h"

namespace stoker::repro {

std::string to_json(const Inquiry& inquiry, std::span<const FinishedRun> runs);
std::string to_json(const SeedTrial& trial, std::span<const FinishedRun> runs);
std::string to_json(const Audit& audit, const std::string& certificate_path,
                    std::span<const FinishedRun> runs);
// It bears the time of this call.
std::string to_json(const Certificate& certificate);

}  // namespace stoker::repro

// The outcomes for people. Each text ends in a newline, and is safe on a terminal.
#pragma once

#include "stoker/repro/audit.h"
#include "stoker/repro/inquiry.h"
#include "stoker/repro/seeds.h"

namespace stoker::repro {

std::string to_text(const Inquiry& inquiry);
std::string to_text(const SeedTrial& trial);
std::string to_text(const Audit& audit, const std::string& certificate_path);

}  // namespace stoker::repro

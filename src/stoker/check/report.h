#pragma once

#include <string>

#include "stoker/check/diagnosis.h"

namespace stoker::check {

// The hosts, the matrix of pairs, the problems, the settings and the line to type.
std::string report_for_people(const Measurements& measurements, const Diagnosis& diagnosis);

// The fields are listed in docs/reference/hosts.md.
std::string report_as_json(const Measurements& measurements, const Diagnosis& diagnosis);

}  // namespace stoker::check

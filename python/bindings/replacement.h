// What on_error="replace" needs on the Python side.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bindings.h"
#include "stoker/loader/pipeline/replacer.h"

namespace stoker {

// From the candidates' indices as int64, where no bytes mean all. Null for None.
std::shared_ptr<const Replacer> replacer_of(const std::optional<nb::bytes>& candidates);

// As plain tuples, since they may travel between processes.
nb::list wrap_replacements(const std::vector<Replacement>& replacements);

void bind_replacement(nb::module_& module);

}  // namespace stoker

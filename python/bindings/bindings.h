// The areas of the module stoker._core. python/stoker/_core.pyi states their types.
#pragma once

#include <nanobind/nanobind.h>

namespace nb = nanobind;

namespace stoker {

void bind_errors(nb::module_& module);
void bind_twisters(nb::module_& module);
void bind_workers(nb::module_& module);
void bind_watch(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_catalog(nb::module_& module);
void bind_position(nb::module_& module);
void bind_walk(nb::module_& module);
void bind_meters(nb::module_& module);
void bind_profile(nb::module_& module);
void bind_paths(nb::module_& module);
void bind_pictures(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_ledger(nb::module_& module);
void bind_ddp(nb::module_& module);

}  // namespace stoker

#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "stoker/base/version.h"

NB_MODULE(_core, module) {
  // Python never frees what a daemon thread holds at exit, and that is no fault.
  nb::set_leak_warnings(false);

  module.attr("version") = stoker::version();
  stoker::bind_errors(module);
  stoker::bind_twisters(module);
  stoker::bind_workers(module);
  stoker::bind_watch(module);
  stoker::bind_transforms(module);
  stoker::bind_catalog(module);
  stoker::bind_position(module);
  stoker::bind_walk(module);
  stoker::bind_meters(module);
  stoker::bind_profile(module);
  stoker::bind_paths(module);
  stoker::bind_pictures(module);
  stoker::bind_pipeline(module);
  stoker::bind_ledger(module);
  stoker::bind_ddp(module);
}

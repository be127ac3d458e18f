#pragma once

#include <memory>

#include "bindings.h"
#include "stoker/transform/transform.h"

namespace stoker {

// Native threads may outlive the interpreter, so Python holds a step, never the other way round.
struct Step {
  std::shared_ptr<const Transform> transform;
};

Steps transforms_of(const std::vector<Step>& steps);

// The class Step, with a constructor for each transform, and the types of their arguments.
void bind_steps(nb::module_& module);

}  // namespace stoker

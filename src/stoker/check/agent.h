#pragma once

#include <chrono>

namespace stoker::check {

// The part of `stoker check` that runs on each host. It follows the orders on standard input until
// that ends or `limit` has passed. Throws IoError.
void run_agent(std::chrono::nanoseconds limit);

}  // namespace stoker::check

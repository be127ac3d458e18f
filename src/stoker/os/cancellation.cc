#include "stoker/os/cancellation.h"

#include <cerrno>
#include <utility>

#include "stoker/base/error.h"

namespace stoker {
namespace {

constinit thread_local const std::atomic<bool>* cancellation_of_thread = nullptr;

}  // namespace

CancelRequestsWhen::CancelRequestsWhen(const std::atomic<bool>* cancelled)
    : outer_(std::exchange(cancellation_of_thread, cancelled)) {}

CancelRequestsWhen::~CancelRequestsWhen() { cancellation_of_thread = outer_; }

const std::atomic<bool>* current_cancellation() { return cancellation_of_thread; }

void check_request_is_wanted() {
  if (cancellation_of_thread != nullptr && *cancellation_of_thread) {
    throw IoError(ECANCELED, "The request was cancelled.");
  }
}

}  // namespace stoker

#include "stoker/storage/tar_window.h"

#include <algorithm>
#include <utility>

#include "stoker/base/clock.h"

namespace stoker {
namespace {

// Holds the headers and the small members between two images.
constexpr size_t kHopBytes = size_t{16} << 10;
constexpr size_t kStreamBytes = size_t{2} << 20;

}  // namespace

ByteView TarWindow::view(uint64_t offset, size_t size) {
  if (offset < start_ || (offset + size > start_ + buffer_.size() && !reaches_end_)) {
    const size_t wanted = std::max(size, next_request_size(offset));
    // If the read throws, the window is empty.
    Bytes bytes = std::exchange(buffer_, Bytes());
    reaches_end_ = false;
    bytes.reset(wanted);
    const Clock::time_point began = Clock::now();
    bytes.resize(file_.read(offset, bytes.span()));
    buffer_ = std::move(bytes);
    last_seconds_ = seconds_of(Clock::now() - began);
    start_ = offset;
    reaches_end_ = buffer_.size() < wanted;
  }
  const ByteView rest = buffer_.view().subspan(std::min<uint64_t>(offset - start_, buffer_.size()));
  return rest.first(std::min(size, rest.size()));
}

size_t TarWindow::next_request_size(uint64_t offset) {
  if (offset <= start_) return kHopBytes;
  Pace& last = streams_ ? streaming_ : hopping_;
  last.seconds = 0.75 * last.seconds + last_seconds_;
  last.bytes = 0.75 * last.bytes + static_cast<double>(offset - start_);

  streams_ = streaming_.seconds * hopping_.bytes < hopping_.seconds * streaming_.bytes;
  // The other way gets a trial, ever more seldom.
  if (++requests_ == next_trial_) {
    next_trial_ *= 2;
    streams_ = !streams_;
  }
  // Among small members a hop skips next to nothing.
  if (offset - start_ < buffer_.size() + kHopBytes / 2) streams_ = true;
  return streams_ ? kStreamBytes : kHopBytes;
}

}  // namespace stoker

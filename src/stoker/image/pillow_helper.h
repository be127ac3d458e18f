#pragma once

#include <chrono>
#include <exception>
#include <optional>
#include <string>

#include "stoker/image/image.h"
#include "stoker/net/channel.h"
#include "stoker/os/child.h"

namespace stoker {

// One Python process that runs Pillow. One thread at a time may call it.
class PillowHelper {
 public:
  enum class Task : uint8_t { kPixels, kOrientation };

  struct Answer {
    Image image;  // only for kPixels
    int orientation = 1;
  };

  // Thrown when the helper is of no more use. It has no status if it ran out of time.
  struct Lost : std::exception {
    explicit Lost(std::optional<ExitStatus> end) : status(end) {}

    std::optional<ExitStatus> status;
  };

  // Waits until it has imported Pillow. The arguments are as in PillowOptions. Throws DecoderError,
  // whose message is only the cause, and IoError.
  PillowHelper(const std::string& python, const std::string& packages);

  // `file` has one of Pillow's formats. Throws Lost, or ImageError or DecoderError, after which
  // the helper still serves.
  Answer ask(Task task, ByteView file, std::chrono::milliseconds patience);

 private:
  Frame receive();
  Image receive_pixels(Size size, int channels);

  std::optional<Channel> channel_;
  Descriptor lifeline_;
  std::optional<Child> child_;
  std::chrono::nanoseconds time_left_;
};

}  // namespace stoker

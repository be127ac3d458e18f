#include "stoker/image/pillow_helper.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "stoker/base/clock.h"
#include "stoker/image/decode.h"
#include "stoker/image/format.h"
#include "stoker/net/socket_calls.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

// The kinds of frame. Both ways, long content travels as a run of kPiece.
enum HelperFrame : uint32_t { kPiece, kAsk, kReady, kFound, kBad, kUnable };

// The body of kFound. The pixels follow, if they were asked for.
struct Found {
  uint32_t width;
  uint32_t height;
  uint32_t channels;
  uint32_t orientation;
};

// Python may have to load from a slow share, on a busy host.
constexpr auto kTimeToStart = 5min;
constexpr auto kWaitSlice = 250ms;

// The text of pillow_helper.py. The build embeds it, so that no program needs a file beside it.
constexpr std::string_view kHelperScript =
#include "stoker/image/pillow_helper.py.inc"
    ;
static_assert(kHelperScript.size() <= 4096, "the script must fit the smallest pipe");

[[noreturn]] void cannot_connect(int error) {
  throw IoError::cannot(error, "connect to a helper process", "Raise the limit (see ulimit -n).");
}

// As an argument, the script would fill the screen in `ps`.
Descriptor pipe_of_script() {
  Pipe pipe = Pipe::open();
  if (write(pipe.writer.number(), kHelperScript.data(), kHelperScript.size()) < 0) {
    cannot_connect(errno);
  }
  return std::move(pipe.reader);
}

std::string complaint_in(const Frame& frame) {
  std::string_view text = as_text(frame.body.view());
  if (text.ends_with('.')) text.remove_suffix(1);
  return printable(text);
}

}  // namespace

PillowHelper::PillowHelper(const std::string& python, const std::string& packages)
    : time_left_(kTimeToStart) {
  {
    auto [ours, theirs] = socket_pair();
    if (!ours) cannot_connect(errno);
    Pipe lifeline = Pipe::open();
    const Descriptor script = pipe_of_script();
    // In a group of its own, so that Ctrl-C reaches only the trainer.
    ChildOptions options = {.command = {python, "-", "stoker-pillow", std::to_string(kMaxPixels),
                                        std::to_string(kMaxImageSide), packages},
                            .descriptors = {{0, script.number()},
                                            {1, ChildOptions::kNull},
                                            {2, ChildOptions::kNull},
                                            {3, theirs.number()},
                                            {4, lifeline.reader.number()}},
                            .group = ChildOptions::Group::kOwn};
    if (!packages.empty()) options.command.insert(options.command.begin() + 1, "-S");
    child_.emplace(options);
    channel_.emplace(std::move(ours));
    lifeline_ = std::move(lifeline.writer);
  }
  try {
    const Frame hello = receive();
    if (hello.kind == kReady) return;
    throw DecoderError(
        fmt::format("{} cannot import it ({})", printable(python), complaint_in(hello)));
  } catch (const Lost& lost) {
    throw DecoderError(fmt::format("{} {} while it was starting", printable(python),
                                   lost.status ? lost.status->describe() : "hung"));
  }
}

PillowHelper::Answer PillowHelper::ask(Task task, ByteView file,
                                       std::chrono::milliseconds patience) {
  time_left_ = patience;
  const Format format = format_of(file);
  for (ByteView rest = file; !rest.empty();) {
    const size_t count = std::min(rest.size(), Channel::kLongestInline);
    channel_->send(kPiece, 0, rest.first(count));
    rest = rest.subspan(count);
  }
  const std::string_view name = name_of(format);
  channel_->send(kAsk, static_cast<uint64_t>(task),
                 as_bytes(format == Format::kPnm ? "PPM" : name));

  const Frame reply = receive();
  if (reply.kind == kBad) {
    throw ImageError(fmt::format("is a damaged or unsupported {}: {}", name, complaint_in(reply)));
  }
  if (reply.kind == kUnable) {
    throw DecoderError(
        fmt::format("Pillow cannot decode this {} file, which may be sound: {}. Upgrade Pillow if "
                    "it lacks a decoder, or use fewer threads if it lacks memory.",
                    name, complaint_in(reply)));
  }
  if (reply.kind != kFound || reply.body.size() != sizeof(Found)) throw Lost(child_->kill());
  const auto found = load<Found>(reply.body.data());
  if (task == Task::kOrientation) return {{}, static_cast<int>(found.orientation)};

  check_pixel_count(found.width, found.height);
  const Size size = {static_cast<int>(found.width), static_cast<int>(found.height)};
  return {receive_pixels(size, found.channels == 1 ? 1 : 3)};
}

Image PillowHelper::receive_pixels(Size size, int channels) {
  Bytes pixels(static_cast<size_t>(size.area() * channels));
  for (size_t done = 0; done < pixels.size();) {
    const Frame piece = receive();
    const size_t count = piece.body.size();
    if (piece.kind != kPiece || count == 0 || count > pixels.size() - done) {
      throw Lost(child_->kill());
    }
    std::memcpy(pixels.data() + done, piece.body.data(), count);
    done += count;
  }
  return Image::from_interleaved(pixels.data(), size, channels, channels);
}

Frame PillowHelper::receive() {
  for (bool has_ended = false;; has_ended = child_->status().has_value()) {
    channel_->flush();
    if (std::optional<Frame> frame = channel_->receive()) return std::move(*frame);
    // Its end of the socket may live on in a process that was forked while it started.
    if (has_ended || channel_->at_end()) throw Lost(child_->wait(10s));
    if (time_left_ <= 0s) throw Lost(std::nullopt);

    const Clock::time_point before = Clock::now();
    std::array interests = {channel_->interest(), child_->interest()};
    wait_for_events(interests, kWaitSlice);
    // A job that was suspended for an hour has not waited that long.
    time_left_ -= std::min<std::chrono::nanoseconds>(Clock::now() - before, kWaitSlice);
  }
}

}  // namespace stoker

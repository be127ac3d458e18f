#include "stoker/dataset/shard/table_helper.h"

#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>

#include "stoker/base/error.h"
#include "stoker/image/pillow.h"
#include "stoker/net/socket_calls.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// The text of table_helper.py, which the build embeds.
constexpr std::string_view kTableScript =
#include "stoker/dataset/shard/table_helper.py.inc"
    ;

// A request for more is served in pieces of this size, between which it can be cancelled.
constexpr uint64_t kServedAtOnce = uint64_t{16} << 20;

// A helper that has ended shows when its next message is awaited.
void send_whole(const Descriptor& socket, ByteView bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send_bytes(socket, bytes);
    if (count < 0 && errno != EINTR) return;
    bytes = bytes.subspan(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  }
}

std::array<Descriptor, 2> connected_sockets() {
  std::array<Descriptor, 2> ends = socket_pair();
  if (ends[0]) return ends;
  throw IoError::cannot(errno, "connect to a helper process", "Raise the limit (see ulimit -n).");
}

std::string complaint_of(const TableHelper::Message& message) {
  std::string_view text = as_text(message.body.view());
  return printable(text.substr(0, text.find_last_not_of(". \n") + 1));
}

}  // namespace

TableHelper::TableHelper(const std::string& path, const std::function<void()>& poll) {
  std::vector<std::string> causes;
  for (const std::string& python : helper_interpreters()) {
    const std::string cause = start(python, poll);
    if (cause.empty()) return;
    causes.push_back(fmt::format("{} {}", printable(python), cause));
  }
  throw UsageError(
      fmt::format("Reading {} needs pyarrow, but {}. Install it with `pip install pyarrow`.",
                  printable(path), joined(causes, ", and ")));
}

std::string TableHelper::start(const std::string& python, const std::function<void()>& poll) {
  {
    auto [ours, theirs] = connected_sockets();
    const auto [script, input] = connected_sockets();
    try {
      // In a group of its own, so that Ctrl-C reaches only the trainer.
      child_.emplace(ChildOptions{.command = {python, "-", "stoker-tables"},
                                  .descriptors = {{0, input.number()},
                                                  {1, ChildOptions::kNull},
                                                  {2, ChildOptions::kNull},
                                                  {3, theirs.number()}},
                                  .group = ChildOptions::Group::kOwn});
    } catch (const IoError& error) {
      if (error.error_number() != ENOENT) throw;
      return "is missing";
    }
    socket_ = std::move(ours);
    send_whole(script, as_bytes(kTableScript));
    // A process that was forked meanwhile may hold this end open.
    shutdown(script.number(), SHUT_WR);
  }
  const std::optional<Message> hello = receive(poll);
  if (!hello) return describe_end() + " while it was starting";
  return hello->kind == Kind::kDone ? ""
                                    : fmt::format("cannot import it ({})", complaint_of(*hello));
}

void TableHelper::convert(const ReadableFile& table, const std::string& path, uint64_t cells_size,
                          const std::function<void(const Message&)>& on_message,
                          const std::function<void()>& poll) {
  send_whole(socket_, raw_bytes(std::array{table.size(), cells_size}));
  while (true) {
    const std::optional<Message> message = receive(poll);
    if (!message || message->kind == Kind::kUnable) {
      throw Error(fmt::format(
          "Cannot read {}: {}. If the host is short of memory, write the table anew with smaller "
          "row groups.",
          printable(path),
          message ? complaint_of(*message) : "the process that runs pyarrow " + describe_end()));
    }
    if (message->kind == Kind::kBad) {
      throw DataError(fmt::format(
          "{} is no sound Parquet or Arrow file: {}.\nDownload or write it again, or leave it out.",
          printable(path), complaint_of(*message)));
    }
    if (message->kind == Kind::kDone) return;
    message->kind == Kind::kRead ? serve_read(table, *message, poll) : on_message(*message);
  }
}

void TableHelper::serve_read(const ReadableFile& table, const Message& request,
                             const std::function<void()>& poll) {
  ensure(request.body.size() == sizeof(uint64_t), "a helper's request without a size");
  const auto size = load<uint64_t>(request.body.data());
  send_whole(socket_, raw_bytes(size));
  Bytes piece;
  for (uint64_t done = 0; done < size; done += piece.size()) {
    poll();
    piece.reset(std::min(size - done, kServedAtOnce));
    if (table.read(request.number + done, piece.span()) != piece.size()) {
      throw IoError(EIO, "A table has shrunk while it was read. Wait until it is written.");
    }
    send_whole(socket_, piece.view());
  }
}

std::optional<TableHelper::Message> TableHelper::receive(const std::function<void()>& poll) {
  std::array<uint8_t, 3 * sizeof(uint64_t)> header = {};
  if (!fill(header, poll)) return std::nullopt;
  const auto [kind, number, size] = load<std::array<uint64_t, 3>>(header.data());
  ensure(kind <= static_cast<uint64_t>(Kind::kUnable), "a helper's message of an unknown kind");
  Message message = {static_cast<Kind>(kind), number, Bytes(size)};
  if (!fill(message.body.span(), poll)) return std::nullopt;
  return message;
}

bool TableHelper::fill(std::span<uint8_t> out, const std::function<void()>& poll) {
  while (!out.empty()) {
    poll();
    // Its end of the socket may live on in a process that was forked while it started.
    const bool has_ended = child_.value().status().has_value();
    std::array interests = {pollfd{socket_.number(), POLLIN, 0}};
    wait_for_events(interests, std::chrono::milliseconds(has_ended ? 0 : 100));
    if (interests[0].revents == 0) {
      if (has_ended) return false;
      continue;
    }
    const ssize_t count = receive_bytes(socket_, out).size;
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    out = out.subspan(static_cast<size_t>(count));
  }
  return true;
}

std::string TableHelper::describe_end() {
  const std::optional<ExitStatus> status = child_.value().wait(std::chrono::seconds(10));
  return status ? status->describe() : "hung";
}

}  // namespace stoker

#include "stoker/remote/botocore_keys.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "stoker/base/clock.h"
#include "stoker/base/error.h"
#include "stoker/os/child.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Outcome = BotocoreAnswer::Outcome;

// Python may have to load from a slow share, and a role takes a request of its own.
constexpr std::chrono::minutes kTimeForBotocore{2};
constexpr size_t kMaxAnswerBytes = size_t{64} << 10;

constexpr const char* kBotocoreScript =
#include "stoker/remote/botocore_helper.py.inc"
    ;

// An earlier value is leaked, since a thread may be reading it.
constinit std::atomic<const std::string*> configured_python = nullptr;

std::string botocore_python() {
  if (std::string named = own_variable("STOKER_BOTOCORE_PYTHON"); !named.empty()) return named;
  const std::string* configured = configured_python;
  return configured != nullptr && !configured->empty() ? *configured : "python3";
}

// Nothing if the helper runs out of time. A process that was forked meanwhile may hold the pipe
// open, so the helper's end counts too.
std::optional<std::string> read_answer(Child& helper, const Descriptor& pipe) {
  std::string text;
  for (const auto end = Clock::now() + kTimeForBotocore; Clock::now() < end;) {
    const bool has_ended = helper.status().has_value();
    pollfd interest = {pipe.number(), POLLIN, 0};
    if (::poll(&interest, 1, has_ended ? 0 : 50) <= 0) {
      if (has_ended) return text;
      continue;
    }
    std::array<char, 4096> piece{};
    const ssize_t count = ::read(pipe.number(), piece.data(), piece.size());
    if (count == 0 || text.size() > kMaxAnswerBytes) return text;
    if (count > 0) text.append(piece.data(), static_cast<size_t>(count));
  }
  return std::nullopt;
}

}  // namespace

void set_botocore_python(const std::string& python) { configured_python = new std::string(python); }

BotocoreAnswer parse_botocore_answer(std::string_view text) {
  const std::vector<std::string_view> lines = split(text, '\n');
  if (text == "missing\n") return {Outcome::kNotInstalled};
  if (text == "none\n") return {Outcome::kNoKeys};
  if (lines.size() == 2 && lines[0] == "error") return {.error = printable(lines[1].substr(0, 80))};
  if (lines.size() != 5 || lines[0] != "keys") return {.error = "it gave no answer"};
  BotocoreAnswer answer = {
      Outcome::kKeys,
      {std::string(lines[1]), std::string(lines[2]), std::string(lines[3]), "botocore"}};
  if (!are_well_formed(answer.keys)) return {.error = "its keys hold a character that no key has"};
  if (const auto seconds = integer_in<int32_t>(lines[4])) answer.life.emplace(*seconds);
  return answer;
}

BotocoreAnswer ask_botocore(const AwsSettings& settings) {
  Pipe pipe = Pipe::open();
  // In a session of its own, it cannot wait for a code that nobody is asked to type.
  ChildOptions options = {.command = {botocore_python(), "-c", kBotocoreScript},
                          .descriptors = {{0, ChildOptions::kNull},
                                          {1, ChildOptions::kNull},
                                          {2, ChildOptions::kNull},
                                          {3, pipe.writer.number()}},
                          .group = ChildOptions::Group::kOwnSession};
  for (const auto& [name, value] : settings.botocore_variables) {
    options.environment[name] = value.empty() ? std::nullopt : std::optional(value);
  }
  options.environment["STOKER_RUN"] = std::nullopt;  // It is no rank of the job.
  std::optional<Child> helper;
  try {
    helper.emplace(options);
  } catch (const IoError& error) {
    if (error.error_number() != ENOENT) throw;
    return {Outcome::kNotInstalled};
  }
  pipe.writer = Descriptor();
  const std::optional<std::string> text = read_answer(*helper, pipe.reader);
  return text ? parse_botocore_answer(*text) : BotocoreAnswer{.error = "it took over two minutes"};
}

}  // namespace stoker

// Runs one target under libFuzzer, which ignores options that start with two hyphens:
//
//   --target=NAME    required
//   --harness=NAME   only this one of the target's, for a corpus of its own
//   --seeds=FOLDER   writes the target's seeds there first
//   --seconds=N      stops after so much CPU time
//
// libFuzzer's own limits count wall time, which says little on a busy machine.
#include <fmt/format.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>

#include "target.h"

namespace {

constexpr int kMostSecondsForAnInput = 10;

stoker::fuzz::Target target;
std::atomic<int> seconds_left = -1;
std::atomic<int> seconds_in_input = 0;

void on_cpu_second(int /*signal*/) {
  if (--seconds_left == 0) raise(SIGUSR1);  // libFuzzer ends after this input
  if (++seconds_in_input <= kMostSecondsForAnInput) return;
  constexpr std::string_view kMessage = "ERROR: an input takes too much CPU time\n";
  [[maybe_unused]] const ssize_t written = write(2, kMessage.data(), kMessage.size());
  abort();
}

std::string option(char** arguments, std::string_view start) {
  for (; *arguments != nullptr; ++arguments) {
    if (std::string_view(*arguments).starts_with(start)) return *arguments + start.size();
  }
  return "";
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** arguments) {
  for (const stoker::fuzz::Target& each : stoker::fuzz::targets()) {
    if (each.name == option(*arguments, "--target=")) target = each;
  }
  if (const std::string only = option(*arguments, "--harness="); !only.empty()) {
    std::erase_if(target.harnesses, [&](const auto& harness) { return harness.name != only; });
  }
  if (target.harnesses.empty()) {
    for (const stoker::fuzz::Target& each : stoker::fuzz::targets()) {
      for (const auto& harness : each.harnesses) {
        fmt::print("--target={} --harness={}\n", each.name, harness.name);
      }
    }
    fmt::print(stderr, "Choose one of these. The harness may be left out.\n");
    std::exit(2);  // NOLINT(concurrency-mt-unsafe)
  }
  if (const std::string folder = option(*arguments, "--seeds="); !folder.empty()) {
    int number = 0;
    for (const std::string& seed : target.seeds()) {
      std::ofstream(fmt::format("{}/seed-{}", folder, number++), std::ios::binary) << seed;
    }
  }
  if (const std::string seconds = option(*arguments, "--seconds="); !seconds.empty()) {
    seconds_left = std::stoi(seconds);
  }
  struct sigaction action{};
  action.sa_handler = on_cpu_second;
  action.sa_flags = SA_RESTART;
  sigaction(SIGPROF, &action, nullptr);
  const itimerval each_second = {{1, 0}, {1, 0}};
  setitimer(ITIMER_PROF, &each_second, nullptr);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  seconds_in_input = 0;
  target.run(stoker::as_text({data, size}));
  return 0;
}
// NOLINTEND(readability-identifier-naming)

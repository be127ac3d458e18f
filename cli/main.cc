#include <fmt/format.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <thread>

#include "commands.h"
#include "stoker/base/version.h"
#include "stoker/os/thread.h"
#include "stoker/storage/out_of_resources.h"
#include "stoker/storage/pending_requests.h"
#include "stoker/text/text.h"

namespace stoker::cli {
namespace {

std::string describe_wrong_usage(const CLI::App* app, const CLI::Error& error) {
  const auto chosen = app->get_subcommands();
  if (!chosen.empty()) {
    return fmt::format("stoker {0}: {1}\nSee `stoker {0} --help`.\n", chosen.front()->get_name(),
                       printable(error.what()));
  }
  const auto unknown = app->remaining();
  if (unknown.empty()) return app->help();
  return fmt::format("stoker: there is no command or option {}.\nSee `stoker --help`.\n",
                     printable(unknown.front()));
}

bool reads_datasets(std::string_view command) {
  return command == "pack" || command == "verify" || command == "bench";
}

// A command that is stuck on a dead mount says where.
void watch_storage(size_t /*arguments*/) {
  ThreadGroup().start("stoker-storage", [] {
    for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
      if (const auto warning = new_stall_warning()) {
        std::fprintf(stderr, "\nstoker: %s\n", warning->c_str());
      }
    }
  });
}

int run(int argc, char** argv) {
  CLI::App app("Stoker keeps a PyTorch training run fed.", "stoker");
  app.set_version_flag("--version", fmt::format("stoker {}", version()));
  app.footer("Example:\n  stoker pack imagenet/train packs/train");
  app.require_subcommand(1);
  app.failure_message(describe_wrong_usage);
  add_pack(app);
  add_run(app);
  add_diff(app);
  add_repro(app);
  add_bench(app);
  add_verify(app);
  add_check(app);
  for (CLI::App* command : app.get_subcommands({})) {
    if (reads_datasets(command->get_name())) command->preparse_callback(watch_storage);
  }
  try {
    app.parse(argc, argv);
    return 0;
  } catch (const CLI::RuntimeError& status) {
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kCannotRun;
  }
}

}  // namespace

void die_of(int signal_number) {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

}  // namespace stoker::cli

// Ctrl-C keeps its default action, which no stuck thread can delay: whatever a command leaves
// behind must be safe after kill -9 anyway.
int main(int argc, char** argv) {
  // Past `ulimit -f`, a write then fails with an error that can be reported.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return stoker::cli::run(argc, argv);
  } catch (const stoker::OutOfMemory& error) {
    std::fprintf(stderr, "stoker: %s\n", error.what());
  } catch (const std::bad_alloc&) {
    const bool has_threads = argc > 1 && stoker::cli::reads_datasets(argv[1]);
    std::fprintf(stderr, "stoker: out of memory.%s\n", has_threads ? " Try fewer --threads." : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stoker: %s\n", stoker::printable_lines(error.what()).c_str());
  }
  return stoker::cli::kCannotRun;
}

// The subcommands. Each adds itself to the parser with a callback that does its work, and throws
// stoker::Error, or CLI::RuntimeError with a status once it has said why.
#pragma once

#include <CLI/CLI.hpp>

namespace stoker::cli {

constexpr int kFinding = 1;
constexpr int kCannotRun = 2;  // wrong usage or unreadable input

void add_check(CLI::App& app);
void add_diff(CLI::App& app);
void add_pack(CLI::App& app);
void add_repro(CLI::App& app);
void add_run(CLI::App& app);
void add_bench(CLI::App& app);
void add_verify(CLI::App& app);

// A shell stops a loop only if its command has died of the Ctrl-C.
void die_of(int signal_number);

}  // namespace stoker::cli

// What the subcommands that take a folder, a pack or tars have in common.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "stoker/dataset/open_images.h"

namespace stoker::cli {

// --image-field, --label-field and --no-labels. `fields` must outlive the parsing.
void add_field_options(CLI::App& command, FieldChoice& fields);

// --classes FILE, likewise.
void add_classes_option(CLI::App& command, OpenOptions& options);

// open_images(), with progress on a terminal. Prints the warnings unless it is `quiet`.
OpenedImages open_with_progress(const std::vector<std::string>& paths, OpenOptions options,
                                bool quiet = false);

constexpr int kMostThreads = 4096;

// An option that takes a number from 1 to `most`.
template <class T>
CLI::Option* add_number(CLI::App& command, const std::string& name, T& value, int most,
                        const std::string& description) {
  return command.add_option(name, value, description)
      ->type_name("N")
      ->check(CLI::Range(1, most).description(""));
}

}  // namespace stoker::cli

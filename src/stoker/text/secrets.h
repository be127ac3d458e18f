// Decides what of a command may be written down. Any value may be a password, whatever its option
// is called, so a value is shown only if its shape leaves no room for one.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

constexpr std::string_view kHiddenValue = "<hidden>";

// True for a number of up to three digits (a PIN has four), a list of single digits, the empty text
// and a few fixed words such as "true".
bool cannot_be_secret(std::string_view value);

struct Argument {
  // What the user calls it: "--lr" for that option and its values, "lr" for lr=0.1, and otherwise
  // "the program", "the script" or "argument 3".
  std::string name;
  // The word, with kHiddenValue in place of a value that may be a secret.
  std::string shown;
};

// Returns an Argument for each word of the command. `is_public` may allow further values to be
// shown.
std::vector<Argument> public_arguments(
    std::span<const std::string> command,
    const std::function<bool(const std::string& value)>& is_public = {});

}  // namespace stoker

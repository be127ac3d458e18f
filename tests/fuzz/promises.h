// What harnesses demand beyond the absence of a crash. A broken promise throws std::logic_error.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "stoker/base/error.h"

namespace stoker::fuzz {

void expect(bool holds, std::string_view promise);

// Lines of UTF-8 that cannot control a terminal.
void expect_printable(std::string_view text);

void expect_json(std::string_view text);

// The calls of tally() and accepts() so far, by their result.
struct Outcomes {
  int64_t accepted = 0;
  int64_t refused = 0;
};
inline Outcomes outcomes;

inline bool tally(bool is_accepted) {
  ++(is_accepted ? outcomes.accepted : outcomes.refused);
  return is_accepted;
}

// False if `call` throws a `Refusal`, whose message must be printable. Other exceptions pass.
template <class Refusal = Error, class Call>
bool accepts(const Call& call) {
  try {
    call();
    return tally(true);
  } catch (const Refusal& error) {
    expect(*error.what() != '\0', "an error has a message");
    expect_printable(error.what());
    return tally(false);
  }
}

}  // namespace stoker::fuzz

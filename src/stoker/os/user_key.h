// Secrets that a user keeps in a file of their own.
#pragma once

#include <string>

#include "stoker/base/sha256.h"

namespace stoker {

// The key in the file at `path`, which is made at first use and is readable by its owner alone.
// Processes that make it at once get the same. Where the file cannot be made or trusted, the result
// is a random key that nobody else has.
Digest key_in_file(const std::string& path);

// The path of the file stoker/NAME under XDG_STATE_HOME, or under ~/.local/state. Empty if the user
// has no home.
std::string user_key_path(const std::string& name);

// The key with which the user's ledgers seal the values that they hide. Its file is read once.
const Digest& ledger_key();

}  // namespace stoker

// The secret with which a user's ledgers seal the values that they hide.
#pragma once

#include <string>

#include "stoker/base/sha256.h"

namespace stoker::ledger {

// The key in the file at `path`, which is made at first use and is readable by its owner alone.
// Processes that make it at once get the same. Where the file cannot be made or trusted, the result
// is a random key that nobody else has.
Digest key_in_file(const std::string& path);

// The key in the file stoker/ledger-key under XDG_STATE_HOME, or under ~/.local/state. The file is
// read once.
const Digest& user_key();

}  // namespace stoker::ledger

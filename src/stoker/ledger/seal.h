// Keeps secrets out of a ledger's facts. A fact that holds the user's own text has each value that
// may be a secret hidden, and gains a second fact with a seal for each word, by which two runs are
// compared. docs/formats/ledger.md specifies the seals.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/base/sha256.h"
#include "stoker/ledger/record.h"

namespace stoker::ledger {

// Starts the key of the fact that holds another's seals.
constexpr std::string_view kSealPrefix = "seal.";

// Hides the values in `facts` that may be secrets, and adds their seals. It leaves a fact alone
// that has its seals already, or that needs none. `key` is called only if some fact needs them.
void seal_facts(Facts& facts, const std::function<Digest()>& key);

// A word of the command, or the whole of another fact.
struct SealedWord {
  std::string name;   // of its argument; empty outside the command
  std::string shown;  // with kHiddenValue for what is hidden
  // These three are empty if the word has no seal.
  std::string key_id;
  std::string digest;  // tells values apart under one key
  std::string check;   // a few bits that tell most values apart under any key
};

// The words of `fact`, which `facts` must have, with their seals.
std::vector<SealedWord> sealed_words(const Facts& facts, std::string_view fact);

}  // namespace stoker::ledger

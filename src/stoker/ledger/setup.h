// Compares two runs' facts, the hidden values too.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/ledger/record.h"

namespace stoker::ledger {

// A fact's value in each run, "unset" where there is none. A hidden value that differs is
// "<hidden 1>" in `a` and "<hidden 2>" in `b`.
struct FactPair {
  std::string key;
  std::string a;
  std::string b;
  std::vector<std::string> arguments{};  // of the command: the names of those that differ
};

// "unset" if there is no such fact.
std::string value_of(const Facts& facts, std::string_view key);

// Compares a fact of each run. Returns nothing unless they are known to differ. The result's key is
// `key_a`.
std::optional<FactPair> compare_fact(const Facts& a, std::string_view key_a, const Facts& b,
                                     std::string_view key_b);
std::vector<FactPair> differing_facts(const Facts& a, const Facts& b);

// A sentence that names the hidden values which may or may not differ; empty if there are none.
std::string note_on_hidden_values(const Facts& a, const Facts& b);

// "torch.threads", or "command (--lr and --epochs)"
std::string heading_of(const FactPair& fact);
// "torch.threads is 1 in A and 2 in B"
std::string describe(const FactPair& fact);

}  // namespace stoker::ledger

// Proves that a command rebuilds a recorded run, bit for bit.
#pragma once

#include "stoker/ledger/report.h"
#include "stoker/repro/inventory.h"
#include "stoker/repro/runner.h"

namespace stoker::repro {

struct Certificate {
  struct Pack {
    std::string path;
    std::string manifest;  // its bytes, which are valid
  };

  uint64_t steps = 0;
  uint32_t ranks = 0;
  bool is_joined = false;  // the numbers of ranks differ
  std::string weights_sha256;
  ledger::ModuleHashes untrained_sha256;
  std::vector<std::string> not_compared;
  Inventory original;
  Inventory rerun;
  std::vector<ledger::FactPair> setup;
  std::vector<Pack> packs;
  std::vector<std::string> does_not_prove;
};

struct Audit {
  ledger::Report report;
  std::string folder;                      // the rerun's
  std::optional<Certificate> certificate;  // if the final weights were compared too
};

// Reads the original whole, so that no rerun is wasted on it. Throws UsageError if it has no step
// or, without `steps`, no final weights, and as ledger::Reader does.
Inventory open_original(const std::string& folder, std::optional<uint64_t> steps);

// Runs the command again and compares it with `original`, which is not changed. Throws what the
// runner and ledger/compare.h throw.
Audit audit(Runner& runner, const Inventory& original, std::optional<uint64_t> steps);

}  // namespace stoker::repro

// What a run's ledgers hold, in the digests that docs/reference/repro.md defines.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/ledger/record.h"

namespace stoker::repro {

struct Inventory {
  struct Ledger {
    std::string name;
    std::string sha256;
    uint32_t rank = 0;
    uint64_t steps = 0;
    std::optional<ledger::End> end;
  };

  std::string folder;
  std::vector<Ledger> ledgers;  // by rank, and then by part
  std::string ledger_sha256;
  std::string batches_sha256;  // empty if there was no batch
  ledger::Facts facts;         // the lowest rank's, at its end
  std::vector<std::string> dataset_paths;
  uint32_t ranks = 0;  // of the last launch
  bool is_thinned = false;

  // The lowest rank's last part. There must be one.
  const Ledger& last() const;
};

// Reads all of every ledger. Throws as ledger::Reader does.
Inventory take_inventory(const std::string& folder);

}  // namespace stoker::repro

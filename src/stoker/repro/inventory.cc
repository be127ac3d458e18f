#include "stoker/repro/inventory.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "stoker/base/sha256.h"
#include "stoker/ledger/folder.h"
#include "stoker/ledger/reader.h"
#include "stoker/text/strings.h"

namespace stoker::repro {
namespace {

std::string hash_ledger_file(const std::string& path, Sha256& all) {
  std::ifstream file(path, std::ios::binary);
  std::array<char, 1 << 16> buffer{};
  Sha256 own;
  while (file.read(buffer.data(), buffer.size()) || file.gcount() > 0) {
    const ByteView piece = as_bytes({buffer.data(), static_cast<size_t>(file.gcount())});
    own.add(piece);
    all.add(piece);
  }
  if (!file.eof()) ledger::fail_on(errno, "read", path, "Make it readable, and try again.");
  return to_hex(own.finish());
}

// Returns whether the step had any.
bool hash_batches(const ledger::Step& step, Sha256& digest) {
  const auto add = [&](std::span<const uint64_t> values) { digest.add(raw_rows(values)); };
  if (step.earlier_batches > 0) add({&step.earlier_digest, 1});
  for (const ledger::Batch& batch : step.batches) {
    for (const ledger::Field& field : batch.fields) {
      if (field.dtype != ledger::kText) add(field.rows);
    }
  }
  return !step.batches.empty();
}

}  // namespace

const Inventory::Ledger& Inventory::last() const {
  return *std::prev(std::ranges::upper_bound(ledgers, ledgers.front().rank, {}, &Ledger::rank));
}

Inventory take_inventory(const std::string& folder) {
  Inventory inventory;
  inventory.folder = std::filesystem::absolute(folder);
  Sha256 files;
  Sha256 batches;
  bool has_batches = false;
  const ledger::Listing listing = ledger::list_ledgers(folder);
  for (const auto& [rank, parts] : listing) {
    for (const std::string& path : parts) {
      ledger::Reader reader(path);
      for (ledger::Step step; reader.next(step);) {
        has_batches = hash_batches(step, batches) || has_batches;
        inventory.is_thinned = inventory.is_thinned || !step.full;
      }
      inventory.ledgers.push_back({std::filesystem::path(path).filename(),
                                   hash_ledger_file(path, files), rank, reader.steps(),
                                   reader.end()});
      if (rank == listing.begin()->first) {
        inventory.facts = reader.facts();
        inventory.ranks = reader.header().value_or(ledger::Header()).world_size;
      }
      for (const auto& [key, value] : reader.facts()) {
        if (key.ends_with(".dataset_path")) add_once(inventory.dataset_paths, value);
      }
    }
  }
  inventory.ledger_sha256 = to_hex(files.finish());
  if (has_batches) inventory.batches_sha256 = to_hex(batches.finish());
  return inventory;
}

}  // namespace stoker::repro

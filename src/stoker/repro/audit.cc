#include "stoker/repro/audit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "stoker/base/error.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/ledger/host_facts.h"
#include "stoker/ledger/outcome.h"
#include "stoker/repro/replay.h"
#include "stoker/repro/rerun.h"
#include "stoker/text/text.h"

namespace stoker::repro {
namespace {

// No launcher or script changes these, so they are known before the run.
bool is_known_beforehand(const std::string& key) {
  return key == "cpu.model" || key == "system" || key == "stoker.version";
}

// Says what differs as soon as it is known: about the host at once, the rest at the first step.
class SetupCheck {
 public:
  SetupCheck(Runner& runner, const std::string& original) : runner_(runner) {
    if (const auto start = read_start(original)) original_ = start->facts();
    tell(ledger::host_facts({}, ""), true);
  }

  void look_at(const std::string& folder) {
    if (is_done_) return;
    const std::optional<ledger::Reader> start = read_start(folder);
    if (!start) return;
    is_done_ = true;
    tell(start->facts(), false);
    const std::string doubt = ledger::note_on_hidden_values(original_, start->facts());
    if (!doubt.empty()) {
      runner_.say(doubt);
    } else if (is_equal_) {
      runner_.say("The set-up is as it was.");
    }
  }

 private:
  void tell(const ledger::Facts& now, bool beforehand) {
    for (const ledger::FactPair& fact : ledger::differing_facts(original_, now)) {
      // The hash differs unless somebody has fixed it, and then so does PYTHONHASHSEED.
      if (is_known_beforehand(fact.key) != beforehand || fact.key == "python.hash") continue;
      is_equal_ = false;
      runner_.say(fmt::format("The set-up differs: {} was {} and is {}.", ledger::heading_of(fact),
                              fact.a, fact.b));
    }
  }

  Runner& runner_;
  ledger::Facts original_;
  bool is_equal_ = true;
  bool is_done_ = false;
};

bool was_stopped(const Inventory& run) {
  return run.last().end && run.last().end->ending == ledger::Ending::kStopped;
}

bool ranks_end_apart(const Inventory& run) {
  std::map<uint32_t, std::string> digests;  // of each rank's last process
  for (const Inventory::Ledger& ledger : run.ledgers) {
    if (ledger.rank < run.ranks)
      digests[ledger.rank] = ledger.end ? ledger.end->weights_sha256 : "";
  }
  return std::ranges::any_of(
      digests, [&](const auto& entry) { return entry.second != digests.begin()->second; });
}

std::vector<Certificate::Pack> packs_of(const Inventory& run) {
  std::vector<Certificate::Pack> packs;
  for (const std::string& folder : run.dataset_paths) {
    const std::string path = fmt::format("{}/{}", folder, kManifestName);
    std::ostringstream content;
    content << std::ifstream(path, std::ios::binary).rdbuf();
    try {
      parse_manifest(content.str(), path);
    } catch (const Error&) {
      continue;  // it is some other kind of dataset
    }
    packs.push_back({folder, content.str()});
  }
  return packs;
}

std::vector<std::string> limits_of(const Certificate& certificate) {
  std::vector<std::string> limits = {
      "That the original ledger is genuine, or when it was made. Nothing here is signed.",
      "That a given model file holds these weights. Compare the SHA-256 of its tensors' bytes.",
      fmt::format("Anything about what was not compared: {}.",
                  fmt::join(certificate.not_compared, "; ")),
      "Where weights came from that both runs loaded.",
      "That the steps could not be forged. Fingerprints of 64 bits catch only accidents.",
      "That other hardware, libraries or thread counts give the same bits.",
      "That the model or its data is correct, or anything about evaluation."};
  if (ranks_end_apart(certificate.original)) {
    limits.emplace_back(
        "That weights_sha256 covers the whole model. The ranks end with other shards or buffers, "
        "and it is the lowest rank's; the ledgers' entries have the others'.");
  }
  if (certificate.original.batches_sha256.empty()) {
    limits.emplace_back("That the data was the same. No batch came from a DataLoader.");
  }
  if (!certificate.packs.empty()) {
    limits.emplace_back(
        "That the original read this very pack. The manifest is the rerun's; the batches were "
        "equal.");
  }
  if (certificate.original.is_thinned) {
    limits.emplace_back("That every tensor was equal in every step. The original used --every.");
  }
  if (was_stopped(certificate.original)) {
    limits.push_back(fmt::format(
        "Anything after {} steps, where --steps ended both runs and these weights were taken.",
        certificate.steps));
  }
  return limits;
}

}  // namespace

Inventory open_original(const std::string& folder, std::optional<uint64_t> steps) {
  Inventory original = take_inventory(folder);
  for (const Inventory::Ledger& one : original.ledgers) {
    if (!one.end || one.end->ending != ledger::Ending::kFailed || (steps && *steps <= one.steps))
      continue;
    const ledger::Cause cause = ledger::recording_stopped(folder, one.steps, *one.end);
    throw UsageError(fmt::format(
        "{}\n{}", printable(cause.text),
        one.steps == 0 ? cause.fix
                       : fmt::format("--steps {} compares the steps that it has.", one.steps)));
  }
  if (original.ledgers.empty() || original.last().steps == 0) {
    throw UsageError(fmt::format(
        "{} holds no recorded step. Name a folder that `stoker run --record` has written.",
        printable(folder)));
  }
  const Inventory::Ledger& last = original.last();
  if (!steps && (!last.end || last.end->weights_sha256.empty())) {
    throw UsageError(fmt::format(
        "{} has no final weights to certify: the run was killed or is still going, or could "
        "not write its ledger. --steps {} compares the steps that it has.",
        printable(folder), last.steps));
  }
  return original;
}

Audit audit(Runner& runner, const Inventory& original, std::optional<uint64_t> steps) {
  if (!steps && was_stopped(original)) steps = original.last().steps;
  SetupCheck setup(runner, original.folder);
  const auto look_at_setup = [&](const std::string& folder) {
    setup.look_at(folder);
    return false;
  };
  Rerun rerun = run_against(
      runner, original.folder,
      {.purpose = "as B, with the recorded run as A", .steps = steps, .is_enough = look_at_setup});
  setup.look_at(rerun.run.folder);

  Audit audit{std::move(rerun.report), rerun.run.folder, {}};
  ledger::Report& report = audit.report;
  if (!report.identical) {
    if (report.cause.needs_rerun && parts_inside_a_step(report)) {
      report.cause.needs_rerun = false;
      report.notes.emplace_back(
          "A recorded run cannot be traced. `stoker repro --vary` without --against names an "
          "operator that does not repeat here, or that depends on the thread count.");
    }
    return audit;
  }
  if (report.weights_sha256.empty()) {
    report.notes.emplace_back("There is no certificate: the final weights were not compared.");
    return audit;
  }
  Certificate& certificate = audit.certificate.emplace();
  certificate.steps = report.equal_steps;
  certificate.ranks = report.ranks;
  certificate.weights_sha256 = report.weights_sha256;
  certificate.untrained_sha256 = report.untrained_sha256;
  certificate.not_compared = report.not_compared;
  certificate.is_joined = !report.ranks_a.empty();
  certificate.original = take_inventory(original.folder);
  if (certificate.original.ledger_sha256 != original.ledger_sha256) {
    throw DataError(fmt::format("The ledgers in {} changed during the audit. Run it again.",
                                printable(original.folder)));
  }
  certificate.rerun = take_inventory(audit.folder);
  certificate.setup = report.setup;
  certificate.packs = packs_of(certificate.rerun);
  certificate.does_not_prove = limits_of(certificate);
  return audit;
}

}  // namespace stoker::repro

#include "stoker/repro/json.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "stoker/base/sha256.h"
#include "stoker/base/text.h"
#include "stoker/base/version.h"

namespace stoker::repro {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kCertificateVersion = 1;

Json nullable(std::string_view text) { return text.empty() ? Json() : Json(printable(text)); }

std::string finished(Json json, std::span<const FinishedRun> runs) {
  Json& list = json["runs"] = Json::array();
  for (const FinishedRun& run : runs) {
    list.push_back({{"folder", printable(run.folder)},
                    {"purpose", run.purpose},
                    {"failure", nullable(run.failure)}});
  }
  return json.dump(2) + "\n";
}

Json json_of(const Comparison& comparison) {
  Json json = Json::parse(ledger::to_json(comparison.report));
  json["operator"] = nullptr;
  if (!comparison.culprit) return json;
  const OperatorCall& call = comparison.culprit->origin->call;
  json["operator"] = {{"name", printable(call.name)},
                      {"backward", call.is_backward},
                      {"module", call.module_class.empty() ? Json() : Json(printable(call.module))},
                      {"module_class", nullable(call.module_class)},
                      {"file", nullable(call.file)},
                      {"line", call.file.empty() ? Json() : Json(call.line)},
                      {"source", nullable(call.source)},
                      {"arguments", printable(call.arguments)},
                      {"step", comparison.culprit->step},
                      {"rank", comparison.culprit->rank}};
  return json;
}

Json json_of(const Inventory& run) {
  Json ledgers = Json::array();
  for (const Inventory::Ledger& one : run.ledgers) {
    ledgers.push_back({{"file", one.name},
                       {"sha256", one.sha256},
                       {"rank", one.rank},
                       {"steps", one.steps},
                       {"weights_sha256", nullable(one.end ? one.end->weights_sha256 : "")}});
  }
  Json setup = Json::object();
  for (const auto& [key, value] : run.facts) setup[printable(key)] = printable(value);
  return {{"folder", printable(run.folder)}, {"ledgers", ledgers}, {"setup", setup}};
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
  return text.data();
}

}  // namespace

std::string to_json(const Inquiry& inquiry, std::span<const FinishedRun> runs) {
  Json depends_on = Json::array();
  Json variations = Json::array();
  for (const Variation& variation : inquiry.variations) {
    if (variation.matters()) depends_on.push_back(variation.setting);
    variations.push_back({{"setting", variation.setting},
                          {"from", printable(variation.from)},
                          {"to", variation.to},
                          {"took_effect", variation.took_effect}});
    variations.back().update(json_of(variation.comparison));
  }
  Json json = json_of(inquiry.comparison);
  json["depends_on"] = depends_on;
  json["variations"] = variations;
  return finished(json, runs);
}

std::string to_json(const SeedTrial& trial, std::span<const FinishedRun> runs) {
  const auto figure = [&](double Spread::* member) {
    return trial.spread ? Json((*trial.spread).*member) : Json();
  };
  Json seeds = Json::array();
  while (seeds.size() < trial.values.size()) seeds.push_back(seeds.size());
  Json notes = Json::array();
  for (const std::string& note : trial.notes) notes.push_back(printable(note));
  const ledger::Cause problem = trial.problem.value_or(ledger::Cause());
  return finished({{"seeds", seeds},
                   {"values", trial.values},
                   {"mean", figure(&Spread::mean)},
                   {"std", figure(&Spread::deviation)},
                   {"min", figure(&Spread::least)},
                   {"max", figure(&Spread::most)},
                   {"seed_matters", trial.spread ? Json(trial.seed_matters) : Json()},
                   {"kind", nullable(problem.kind)},
                   {"cause", nullable(problem.text)},
                   {"fix", nullable(problem.fix)},
                   {"notes", notes}},
                  runs);
}

std::string to_json(const Audit& audit, const std::string& certificate_path,
                    std::span<const FinishedRun> runs) {
  Json json = json_of(Comparison{audit.report, {}});
  json["certificate"] = audit.certificate ? nullable(certificate_path) : Json();
  return finished(json, runs);
}

std::string to_json(const Certificate& certificate) {
  Json packs = Json::array();
  for (const Certificate::Pack& pack : certificate.packs) {
    packs.push_back({{"path", printable(pack.path)},
                     {"manifest_sha256", to_hex(sha256(as_bytes(pack.manifest)))},
                     {"manifest", Json::parse(pack.manifest)}});
  }
  Json differences = Json::array();
  for (const ledger::FactPair& fact : certificate.setup) differences.push_back(printable(fact.key));
  const Json json = {
      {"format", "stoker-certificate"},
      {"version", kCertificateVersion},
      {"stoker", version()},
      {"created", utc_now()},
      {"proves",
       "The rerun started from the original's weights, matched every fingerprint of its batches, "
       "gradients and weights on every rank, and ended with the same weights."},
      {"does_not_prove", certificate.does_not_prove},
      {"steps", certificate.steps},
      {"ranks", certificate.ranks},
      {"weights_sha256", printable(certificate.weights_sha256)},
      {"ledger_sha256", certificate.original.ledger_sha256},
      {"batches_sha256", nullable(certificate.original.batches_sha256)},
      {"packs", packs},
      {"setup_differences", differences},
      {"original", json_of(certificate.original)},
      {"rerun", json_of(certificate.rerun)}};
  return json.dump(2) + "\n";
}

}  // namespace stoker::repro

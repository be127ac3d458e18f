#include "stoker/repro/json.h"

#include <array>
#include <ctime>

#include "stoker/base/sha256.h"
#include "stoker/base/version.h"
#include "stoker/ledger/seal.h"
#include "stoker/text/report_json.h"
#include "stoker/text/text.h"

namespace stoker::repro {
namespace {

constexpr int kCertificateVersion = 1;

std::string finished(ReportJson json, std::span<const FinishedRun> runs) {
  ReportJson& list = json["runs"] = ReportJson::array();
  for (const FinishedRun& run : runs) {
    list.push_back({{"folder", printable(run.folder)},
                    {"purpose", run.purpose},
                    {"failure", text_or_null(run.failure)}});
  }
  return dump_report(json);
}

ReportJson json_of(const Comparison& comparison) {
  ReportJson json = ReportJson::parse(ledger::to_json(comparison.report));
  json["origin"] = nullptr;
  if (comparison.origin && !comparison.origin->call.file.empty()) {
    const OperatorCall& call = comparison.origin->call;
    json["origin"] = {
        {"file", printable(call.file)}, {"line", call.line}, {"source", text_or_null(call.source)}};
  }
  json["operator"] = nullptr;
  if (!comparison.culprit) return json;
  const OperatorCall& call = comparison.culprit->origin->call;
  json["operator"] = {
      {"name", printable(call.name)},
      {"backward", call.is_backward},
      {"module", call.module_class.empty() ? ReportJson() : ReportJson(printable(call.module))},
      {"module_class", text_or_null(call.module_class)},
      {"file", text_or_null(call.file)},
      {"line", call.file.empty() ? ReportJson() : ReportJson(call.line)},
      {"source", text_or_null(call.source)},
      {"arguments", printable(call.arguments)},
      {"step", comparison.culprit->step},
      {"rank", comparison.culprit->rank}};
  return json;
}

ReportJson json_of(const Inventory& run) {
  ReportJson ledgers = ReportJson::array();
  for (const Inventory::Ledger& one : run.ledgers) {
    ledgers.push_back({{"file", one.name},
                       {"sha256", one.sha256},
                       {"rank", one.rank},
                       {"steps", one.steps},
                       {"weights_sha256", text_or_null(one.end ? one.end->weights_sha256 : "")}});
  }
  ReportJson setup = ReportJson::object();
  for (const auto& [key, value] : run.facts) {
    if (!key.starts_with(ledger::kSealPrefix)) setup[printable(key)] = printable(value);
  }
  return {{"folder", printable(run.folder)},
          {"ranks", run.ranks},
          {"ledgers", ledgers},
          {"setup", setup}};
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
  ReportJson depends_on = ReportJson::array();
  ReportJson variations = ReportJson::array();
  for (const Variation& variation : inquiry.variations) {
    if (variation.matters()) depends_on.push_back(variation.setting);
    variations.push_back({{"setting", variation.setting},
                          {"from", printable(variation.from)},
                          {"to", variation.to},
                          {"took_effect", variation.took_effect}});
    variations.back().update(json_of(variation.comparison));
  }
  ReportJson json = json_of(inquiry.comparison);
  json["depends_on"] = depends_on;
  json["variations"] = variations;
  return finished(json, runs);
}

std::string to_json(const SeedTrial& trial, std::span<const FinishedRun> runs) {
  const auto figure = [&](double Spread::* member) {
    return trial.spread ? ReportJson((*trial.spread).*member) : ReportJson();
  };
  ReportJson seeds = ReportJson::array();
  while (seeds.size() < trial.values.size()) seeds.push_back(seeds.size());
  const ledger::Cause problem = trial.problem.value_or(ledger::Cause());
  return finished({{"seeds", seeds},
                   {"values", trial.values},
                   {"mean", figure(&Spread::mean)},
                   {"std", figure(&Spread::deviation)},
                   {"min", figure(&Spread::least)},
                   {"max", figure(&Spread::most)},
                   {"seed_matters", trial.spread ? ReportJson(trial.seed_matters) : ReportJson()},
                   {"kind", text_or_null(problem.kind)},
                   {"cause", text_or_null(problem.text)},
                   {"fix", text_or_null(problem.fix)},
                   {"notes", list_of_texts(trial.notes)}},
                  runs);
}

std::string to_json(const Audit& audit, const std::string& certificate_path,
                    std::span<const FinishedRun> runs) {
  ReportJson json = json_of(Comparison{audit.report, {}});
  json["certificate"] = audit.certificate ? text_or_null(certificate_path) : ReportJson();
  return finished(json, runs);
}

std::string to_json(const Certificate& certificate) {
  ReportJson packs = ReportJson::array();
  for (const Certificate::Pack& pack : certificate.packs) {
    packs.push_back({{"path", printable(pack.path)},
                     {"manifest_sha256", to_hex(sha256(as_bytes(pack.manifest)))},
                     {"manifest", ReportJson::parse(pack.manifest)}});
  }
  ReportJson differences = ReportJson::array();
  for (const ledger::FactPair& fact : certificate.setup) differences.push_back(printable(fact.key));
  ReportJson untrained = ReportJson::object();
  for (const auto& [module, sha256] : certificate.untrained_sha256) {
    untrained[printable(module)] = printable(sha256);
  }
  const ReportJson json = {
      {"format", "stoker-certificate"},
      {"version", kCertificateVersion},
      {"stoker", version()},
      {"created", utc_now()},
      {"proves",
       certificate.is_joined
           ? "On another number of ranks, the rerun started from the original's weights, matched "
             "every fingerprint of its global batches, gradients and weights, and ended with the "
             "same weights."
           : "The rerun started from the original's weights, matched every fingerprint of its "
             "batches, gradients and weights on every rank, and ended with the same weights."},
      {"does_not_prove", list_of_texts(certificate.does_not_prove)},
      {"steps", certificate.steps},
      {"ranks", certificate.ranks},
      {"weights_sha256", printable(certificate.weights_sha256)},
      {"untrained_sha256", untrained},
      {"not_compared", list_of_texts(certificate.not_compared)},
      {"ledger_sha256", certificate.original.ledger_sha256},
      {"batches_sha256", text_or_null(certificate.original.batches_sha256)},
      {"packs", packs},
      {"setup_differences", differences},
      {"original", json_of(certificate.original)},
      {"rerun", json_of(certificate.rerun)}};
  return dump_report(json);
}

}  // namespace stoker::repro

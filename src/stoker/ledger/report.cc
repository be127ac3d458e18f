#include "stoker/ledger/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "stoker/text/humanize.h"
#include "stoker/text/report_json.h"
#include "stoker/text/text.h"

namespace stoker::ledger {
namespace {

constexpr size_t kWidth = 100;
constexpr size_t kIndent = 9;
constexpr std::string_view kWayToProof =
    "Run `stoker repro -- COMMAND` with each run's command. If one does not repeat, Stoker looks "
    "for the reason, down to the operator or the line. If both repeat, undo what differs between "
    "them, one thing at a time.";

bool can_explain(const Report& report, const FactPair& fact) {
  return std::ranges::any_of(report.cause.suspects,
                             [&](const std::string& start) { return fact.key.starts_with(start); });
}

// The text in a column, with the label to the left of its first line.
std::string entry(std::string_view label, std::string_view text) {
  const std::string safe = printable(text);
  std::string lines = fmt::format("{:<{}}", label, kIndent);
  std::string_view rest = safe;
  while (rest.size() > kWidth - kIndent) {
    const size_t space = rest.rfind(' ', kWidth - kIndent);
    if (space == std::string_view::npos) break;
    lines += fmt::format("{}\n{:{}}", rest.substr(0, space), "", kIndent);
    rest.remove_prefix(space + 1);
  }
  return fmt::format("{}{}\n", lines, rest);
}

ReportJson json_of(const std::optional<ExtraDraws>& draws) {
  if (!draws) return nullptr;
  return {{"generator", printable(draws->generator)},
          {"phase", phase_name(draws->phase)},
          {"run", draws->run == 0 ? ReportJson() : ReportJson(std::string(1, draws->run))},
          {"step", draws->step}};
}

std::string headline(const Report& report) {
  const bool is_joined = !report.ranks_a.empty();
  if (report.identical && is_joined) {
    return fmt::format("The runs are identical in {}, with {} {} in A and {} in B.",
                       counted(report.equal_steps, "step"), fmt::join(report.ranks_a, " then "),
                       report.ranks_a.back() == 1 ? "rank" : "ranks",
                       fmt::join(report.ranks_b, " then "));
  }
  if (report.identical) {
    return fmt::format("The runs are identical in {}{}.", counted(report.equal_steps, "step"),
                       report.ranks > 1 ? fmt::format(" on each of {} ranks", report.ranks) : "");
  }
  if (is_undecided(report)) return "The runs could not be compared.";
  if (!report.stage) return "The runs are not identical.";
  return fmt::format(
      "The runs part at step {}{}, in {}.{}", report.place->step,
      report.ranks > 1 && !is_joined ? fmt::format(" on rank {}", report.place->rank) : "",
      printable(report.what),
      report.final_weights_equal ? " They still end with equal trained weights." : "");
}

}  // namespace

bool is_undecided(const Report& report) {
  return report.cause.kind == "incomplete" || report.cause.kind == "no_steps";
}

std::string_view stage_name(Stage stage) {
  if (stage == Stage::kInitial) return "init";
  if (stage == Stage::kBatch) return "batch";
  if (stage == Stage::kGenerator) return "rng";
  return stage == Stage::kLocalGradient || stage == Stage::kGradient ? "gradient" : "weights";
}

std::string to_text(const Report& report) {
  std::string body;
  if (!report.equal.empty())
    body += entry("Equal:", fmt::format("{}.", fmt::join(report.equal, "; ")));
  std::vector<std::string> others;
  std::string_view label = "Set-up:";
  for (const FactPair& fact : report.setup) {
    if (can_explain(report, fact)) {
      body += entry(std::exchange(label, ""), describe(fact));
    } else if (fact.key != "python.hash") {  // which differs unless somebody has fixed it
      others.push_back(heading_of(fact));
    }
  }
  if (!others.empty()) {
    std::string_view start = label.empty() ? "Also different" : "Different";
    if (report.identical) start = "Different, to no effect seen";
    body += entry(label, fmt::format("{}: {}", start, fmt::join(others, ", ")));
  }
  if (!report.identical) {
    body += entry(report.cause.certain ? "Cause:" : "Likely:", report.cause.text);
    body += entry("Fix:", report.cause.fix);
    for (const Alternative& other : report.cause.alternatives) {
      body += entry("Or:", fmt::format("{} {}", other.text, other.fix));
    }
    if (report.cause.needs_rerun) body += entry("Proof:", kWayToProof);
  }
  if (!report.weights_sha256.empty()) body += entry("Weights:", "SHA-256 " + report.weights_sha256);
  for (const auto& [module, sha256] : report.untrained_sha256) {
    body += entry("", fmt::format("SHA-256 {} of the untrained module {}", sha256, module));
  }
  if (!report.not_compared.empty()) {
    body +=
        entry("Unseen:", fmt::format("Not compared: {}.", fmt::join(report.not_compared, "; ")));
  }
  for (const std::string& note : report.notes) body += entry("Note:", note);
  return fmt::format("{}\n{}{}", headline(report), body.empty() ? "" : "\n", body);
}

std::string to_json(const Report& report) {
  const auto at = [&](auto member) {
    return report.place ? ReportJson((*report.place).*member) : ReportJson();
  };
  ReportJson setup = ReportJson::array();
  for (const FactPair& fact : report.setup) {
    setup.push_back({{"key", printable(fact.key)},
                     {"a", printable(fact.a)},
                     {"b", printable(fact.b)},
                     {"arguments", list_of_texts(fact.arguments)},
                     {"can_explain", can_explain(report, fact)}});
  }
  ReportJson alternatives = ReportJson::array();
  for (const Alternative& other : report.cause.alternatives) {
    alternatives.push_back(
        {{"kind", other.kind}, {"cause", printable(other.text)}, {"fix", printable(other.fix)}});
  }
  ReportJson untrained = ReportJson::object();
  for (const auto& [module, sha256] : report.untrained_sha256) {
    untrained[printable(module)] = printable(sha256);
  }
  const auto list_or_own = [&](const std::vector<uint32_t>& ranks) {
    return ranks.empty() ? std::vector{report.ranks} : ranks;
  };
  const ReportJson json = {
      {"identical", report.identical},
      {"step", at(&Report::Place::step)},
      {"first", report.stage ? ReportJson(stage_name(*report.stage)) : ReportJson()},
      {"tensor", text_or_null(report.tensor)},
      {"cause", text_or_null(report.cause.text)},
      {"fix", text_or_null(report.cause.fix)},
      {"kind", text_or_null(report.cause.kind)},
      {"certain", report.identical ? ReportJson() : ReportJson(report.cause.certain)},
      {"alternatives", alternatives},
      {"proof", report.cause.needs_rerun ? ReportJson(kWayToProof) : ReportJson()},
      {"rank", at(&Report::Place::rank)},
      {"step_a", at(&Report::Place::step_a)},
      {"step_b", at(&Report::Place::step_b)},
      {"resumed_at", report.resumed_at ? ReportJson(*report.resumed_at) : ReportJson()},
      {"equal_steps", report.equal_steps},
      {"ranks", report.ranks},
      {"ranks_a", list_or_own(report.ranks_a)},
      {"ranks_b", list_or_own(report.ranks_b)},
      {"draws", json_of(report.cause.draws)},
      {"equal", list_of_texts(report.equal)},
      {"setup", setup},
      {"weights_sha256", text_or_null(report.weights_sha256)},
      {"final_weights_equal", report.final_weights_equal},
      {"untrained_sha256", untrained},
      {"not_compared", list_of_texts(report.not_compared)},
      {"notes", list_of_texts(report.notes)},
  };
  return dump_report(json);
}

}  // namespace stoker::ledger

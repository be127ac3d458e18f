#include "stoker/repro/summary.h"

#include <fmt/format.h>

#include <cmath>

#include "stoker/repro/explanation.h"
#include "stoker/repro/rerun.h"
#include "stoker/text/text.h"

namespace stoker::repro {
namespace {

std::string labelled(std::string_view label, std::string_view text) {
  return fmt::format("{:<9}{}\n", label, printable(text));
}

std::string text_of(const ledger::Cause& problem) {
  return printable(problem.text) + "\n" + printable(problem.fix) + "\n";
}

std::string text_of(const Comparison& comparison) {
  if (is_fault(comparison.report) && comparison.report.cause.kind != "incomplete") {
    return text_of(comparison.report.cause);
  }
  std::string text = ledger::to_text(comparison.report);
  if (!comparison.origin) return text;
  const OperatorCall& call = comparison.origin->call;
  if (call.source.empty()) return text;
  return text + labelled("Line:", fmt::format("{}:{}: {}", call.file, call.line, call.source));
}

std::string outcome_of(const Variation& variation) {
  const ledger::Report& report = variation.comparison.report;
  if (ledger::is_undecided(report)) return "the runs could not be compared";
  if (is_fault(report)) return "the command failed";
  if (!report.identical) return "the runs differ";
  return variation.took_effect ? "identical" : "not tested, since the job keeps its own";
}

}  // namespace

std::string to_text(const Inquiry& inquiry) {
  std::string text = text_of(inquiry.comparison);
  std::string list;
  size_t findings = 0;
  for (const Variation& variation : inquiry.variations) {
    if (!variation.comparison.report.identical && ++findings > 1) {
      text += fmt::format("\n{}", text_of(variation.comparison));
    }
    list += labelled(list.empty() ? "Varied:" : "",
                     fmt::format("{}, from {} to {}: {}.", describe_setting(variation),
                                 variation.from, variation.to, outcome_of(variation)));
  }
  return list.empty() ? text : text + "\n" + list;
}

std::string to_text(const SeedTrial& trial) {
  std::string text;
  for (size_t seed = 0; seed < trial.values.size(); ++seed) {
    text += fmt::format("seed {}: {}\n", seed, trial.values[seed]);
  }
  if (!text.empty()) text += '\n';
  if (trial.problem) return text + text_of(*trial.problem);
  const Spread& spread = *trial.spread;
  text +=
      fmt::format("Over {} seeds: mean {:.6g}, standard deviation {:.3g}, from {} to {}.\n",
                  trial.values.size(), spread.mean, spread.deviation, spread.least, spread.most);
  if (spread.deviation > 0) {
    // Two standard deviations of a difference between two runs.
    text +=
        fmt::format("A gap of up to about {:.2g} between two single runs can be the seed alone.\n",
                    2 * std::sqrt(2.0) * spread.deviation);
  }
  for (const std::string& note : trial.notes) text += labelled("Note:", note);
  return text;
}

std::string to_text(const Audit& audit, const std::string& certificate_path) {
  std::string text = text_of(Comparison{audit.report, {}});
  if (!audit.certificate) return text;
  text += fmt::format("\nThe certificate is {}. It does not prove:\n", printable(certificate_path));
  for (const std::string& limit : audit.certificate->does_not_prove)
    text += fmt::format("- {}\n", printable(limit));
  return text;
}

}  // namespace stoker::repro

#include "stoker/repro/inquiry.h"

#include <fmt/format.h>

#include "stoker/repro/explanation.h"
#include "stoker/repro/rerun.h"

namespace stoker::repro {
namespace {

// Any one other seed leaves a set of two in the same order half of the time.
constexpr uint32_t kOtherHashSeeds = 2;

// Traces the step if that can tell more. Returns whether replays of both runs came out exactly as
// the runs did.
bool look_inside(Runner& runner, const Original& a, const Original& b, Comparison& comparison) {
  ledger::Report& report = comparison.report;
  report.cause.needs_rerun = false;
  const std::optional<ledger::ExtraDraws>& draws = report.cause.draws;
  if (!draws && !parts_inside_a_step(report)) return false;
  const Search search = draws ? search_draw(runner, a, b, *draws, report.place->rank)
                              : search_operator(runner, a, b, report);
  if (!search.origin) {
    report.notes.push_back(search.obstacle);
    return search.is_exact;
  }
  // The trace does not see a collective, and so takes its result for a tensor from outside.
  if (report.cause.kind == "reduction" && search.origin->kind == Origin::Kind::kOutside) {
    return search.is_exact;
  }
  comparison.origin = search.origin;
  if (search.origin->kind == Origin::Kind::kOperator) comparison.culprit = search;
  if (search.origin->call.module_class == "GraphModule") {
    report.notes.emplace_back(
        "The operator ran in a compiled graph, so the line is the one that entered the graph. "
        "With TORCH_COMPILE_DISABLE=1, its own module and line are named.");
  }
  return search.is_exact;
}

// What a trace has shown replaces what the ledgers alone suggested, but not what they proved.
void adopt_origin(const Original& a, const Original& b, Comparison& comparison) {
  const Origin& origin = *comparison.origin;
  ledger::Cause& cause = comparison.report.cause;
  if (origin.kind == Origin::Kind::kDraw) {
    cause.text += " " + describe_origin(origin);
    cause.alternatives.clear();
    return;
  }
  const auto facts = [](const Original& run) {
    const std::optional<ledger::Reader> start = read_start(run.folder);
    return start ? start->facts() : ledger::Facts();
  };
  ledger::Cause traced = origin_cause(origin, facts(a), facts(b));
  if (cause.certain) traced.text = fmt::format("{} {}", cause.text, traced.text);
  traced.suspects = std::move(cause.suspects);
  cause = std::move(traced);
}

// `fact` tells whether the change has reached the job.
Variation try_variation(Runner& runner, const Original& base, Variation variation,
                        std::string_view fact, const std::vector<std::string>& variables) {
  RunPlan plan = base.plan;
  plan.purpose = fmt::format("with {}={}", variables.front(), variation.to);
  for (const std::string& name : variables) plan.variables[name] = variation.to;
  Rerun changed = run_against(runner, base.folder, plan);
  ledger::Report& report = variation.comparison.report;
  report = std::move(changed.report);
  if (is_fault(report)) return variation;
  variation.took_effect = first_fact(base.folder, fact) != first_fact(changed.run.folder, fact);
  if (report.identical) return variation;

  bool repeats = look_inside(runner, base, {changed.run.folder, plan}, variation.comparison);
  if (!repeats && report.stage) {
    plan.purpose += " again";
    if (report.stage != ledger::Stage::kFinalWeights) plan.steps = report.place->step + 1;
    repeats = run_against(runner, changed.run.folder, plan).report.identical;
  }
  report.cause = variation_cause(variation, repeats);
  return variation;
}

std::vector<Variation> try_variations(Runner& runner, const Original& base, uint32_t hash_seed) {
  const std::string threads = first_fact(base.folder, "torch.threads");
  std::vector<Variation> variations{
      try_variation(runner, base, {"threads", threads, threads == "1" ? "2" : "1"}, "torch.threads",
                    {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"})};
  for (uint32_t offset = 1; offset <= kOtherHashSeeds; ++offset) {
    variations.push_back(try_variation(
        runner, base, {"hash_seed", std::to_string(hash_seed), std::to_string(hash_seed + offset)},
        "python.hash", {"PYTHONHASHSEED"}));
    if (!variations.back().comparison.report.identical || !variations.back().took_effect) break;
  }
  return variations;
}

}  // namespace

bool Variation::matters() const {
  return !comparison.report.identical && !is_fault(comparison.report);
}

Inquiry inquire(Runner& runner, const InquiryOptions& options) {
  RunPlan plan{.purpose = "as A", .steps = options.steps};
  if (options.vary) plan.variables["PYTHONHASHSEED"] = std::to_string(options.hash_seed);
  const FinishedRun first = runner.run(plan);
  Inquiry inquiry;
  Comparison& comparison = inquiry.comparison;
  // The runs may part before the recording stops.
  if (std::optional<ledger::Report> fault = fault_of(first);
      fault && (!first.failure.empty() || !read_start(first.folder))) {
    comparison.report = std::move(*fault);
    return inquiry;
  }

  const Original a{first.folder, plan};
  plan.purpose = "as B";
  Rerun second = run_against(runner, a.folder, plan);
  comparison.report = std::move(second.report);
  const Original b{second.run.folder, plan};
  look_inside(runner, a, b, comparison);
  if (comparison.origin) adopt_origin(a, b, comparison);
  if (options.vary && comparison.report.identical) {
    inquiry.variations = try_variations(runner, a, options.hash_seed);
    for (const Variation& variation : inquiry.variations) {
      if (comparison.report.identical && !variation.comparison.report.identical) {
        comparison = variation.comparison;
      }
    }
  } else if (options.vary && !is_fault(comparison.report)) {
    comparison.report.notes.emplace_back("Nothing was varied, since equal runs differ already.");
  }
  if (options.steps && comparison.report.identical &&
      comparison.report.equal_steps == *options.steps) {
    comparison.report.notes.emplace_back("--steps ended the runs, which may still part later.");
  }
  return inquiry;
}

}  // namespace stoker::repro

#include "stoker/repro/explanation.h"

#include <fmt/format.h>

namespace stoker::repro {

std::string describe_call(const OperatorCall& call) {
  std::string text = call.name.empty() ? "the line" : call.name;
  if (call.is_backward) text += " in the backward pass";
  if (!call.module_class.empty()) {
    text += call.is_backward ? " of " : " in ";
    text += call.module.empty() ? call.module_class
                                : fmt::format("{} ({})", call.module, call.module_class);
  }
  if (!call.file.empty()) text += fmt::format(" at {}:{}", call.file, call.line);
  return text;
}

std::string describe_origin(const Origin& origin) {
  const std::string call = describe_call(origin.call);
  switch (origin.kind) {
    case Origin::Kind::kOperator:
      return fmt::format("{} gave unequal outputs for equal inputs.", call);
    case Origin::Kind::kRandom:
      return fmt::format("The difference starts with other random numbers from {}.", call);
    case Origin::Kind::kUninitialized:
      return fmt::format("The difference may start with memory that {} left unwritten.", call);
    case Origin::Kind::kArgument:
      return fmt::format(
          "A Python number differs between the runs: {} got ({}) in one and ({}) in the other.",
          call, origin.call.arguments, origin.other_arguments);
    case Origin::Kind::kOutside:
      return fmt::format(
          "{} is the first to get a tensor that differs, and no traced operator made that: it is a "
          "slice at other places, or came from NumPy, Python, a file, another rank or a compiled "
          "kernel.",
          call);
    case Origin::Kind::kDraw:
      return fmt::format("The trace shows those draws from {}.", call);
    case Origin::Kind::kOtherCall:
      break;
  }
  return fmt::format("The script took another course: only one run called {} with these inputs.",
                     call);
}

ledger::Cause origin_cause(const Origin& origin, const ledger::Facts& a, const ledger::Facts& b) {
  const std::string text = describe_origin(origin);
  if (origin.kind == Origin::Kind::kOperator) {
    const bool is_beyond_reach = ledger::value_of(a, "switch.deterministic_algorithms") == "True" ||
                                 !origin.call.name.starts_with("aten.");
    return {"operator",
            fmt::format("{} is not deterministic: it gave unequal outputs for equal inputs.",
                        describe_call(origin.call)),
            is_beyond_reach
                ? "Replace that operator: torch's deterministic algorithms do not reach it."
                : ledger::determinism_fix(a) +
                      " torch then takes a deterministic kernel, or says that it has none.",
            true};
  }
  if (origin.kind == Origin::Kind::kUninitialized) {
    return {"uninitialized", text,
            "Write all of that tensor before it is read, or make it with torch.zeros()."};
  }
  // The ledgers show equal global generators later in the step, so something has seeded them since.
  if (origin.kind == Origin::Kind::kRandom &&
      origin.call.arguments.find("Generator") == std::string::npos) {
    return {"rng",
            text +
                " That line draws from torch's global generator before the seed is set, or while a "
                "seed is set that is no constant.",
            "Seed first: call torch.manual_seed(seed), with a constant, before that line."};
  }
  if (origin.kind == Origin::Kind::kRandom) {
    return {"generator", text + " It draws from a generator outside the global seeds.",
            "Give that generator a constant seed, as in torch.Generator().manual_seed(0), or leave "
            "generator= out."};
  }
  return {"generator",
          text +
              " That probably comes from a generator outside the global seeds, such as an "
              "unseeded numpy.random.default_rng() or random.Random(), from a global one before "
              "its seed was set, or from the clock.",
          "Make that generator once and with a seed, as in numpy.random.default_rng(0), or draw "
          "from the global ones, and seed those first. Let no result depend on the time." +
              ledger::hash_seed_fix(a, b)};
}

std::string_view describe_setting(const Variation& variation) {
  return variation.setting == "threads" ? "the thread count" : "Python's hash seed";
}

ledger::Cause variation_cause(const Variation& variation, bool repeats) {
  const Comparison& comparison = variation.comparison;
  const bool is_threads = variation.setting == "threads";
  ledger::Cause cause{variation.setting, "", "", repeats};
  cause.text = fmt::format(
      "The result depends on {}: two runs with {} are identical, and one with {} differs from "
      "them.",
      describe_setting(variation), variation.from, variation.to);
  const std::optional<Origin>& origin = comparison.origin;
  if (origin && origin->kind == Origin::Kind::kDraw) {
    cause.text += fmt::format(" It decides what {} draws.", describe_call(origin->call));
  } else if (origin) {
    cause.text += " " + describe_origin(*origin);
  }
  if (!repeats) {
    cause.text += fmt::format(" With {} it was not seen to repeat either, which points to a race.",
                              variation.to);
  }
  if (is_threads) {
    cause.fix = fmt::format(
        "Fix the thread count: OMP_NUM_THREADS={0}, or torch.set_num_threads({0}). The default "
        "follows the machine and the launcher.",
        variation.from);
    cause.suspects = {"torch.threads", "env.OMP", "env.MKL", "env.OPENBLAS"};
  } else {
    cause.fix =
        "Use sorted() where the order of a set decides anything, and no hash() of a string. Or set "
        "PYTHONHASHSEED before Python starts, and keep it the same in every run.";
    cause.suspects = {"env.PYTHONHASHSEED"};
  }
  return cause;
}

}  // namespace stoker::repro

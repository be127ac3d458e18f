#include "stoker/repro/explanation.h"

#include <fmt/format.h>

namespace stoker::repro {

std::string describe_call(const OperatorCall& call) {
  std::string text = call.name;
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
      return fmt::format(
          "No operator is at fault: the difference starts with other random numbers from {}. Seed "
          "its generator.",
          call);
    case Origin::Kind::kUninitialized:
      return fmt::format(
          "No operator is at fault: the difference may start with memory that {} left unwritten.",
          call);
    case Origin::Kind::kOutside:
      return fmt::format(
          "No operator is at fault: {} is the first to get a tensor that differs. That came from "
          "outside the trace, such as NumPy, a file, another rank or a compiled kernel.",
          call);
    case Origin::Kind::kOtherCall:
      break;
  }
  return fmt::format(
      "No operator is at fault: the script did something else. Only one run called {} with these "
      "arguments. If the order of a set decides that, --vary shows it.",
      call);
}

ledger::Cause operator_cause(const OperatorCall& call, bool has_deterministic_algorithms) {
  return {
      "operator",
      fmt::format("{} is not deterministic: it gave unequal outputs for equal inputs.",
                  describe_call(call)),
      has_deterministic_algorithms || !call.name.starts_with("aten.")
          ? "Replace that operator: torch's deterministic algorithms do not reach it."
          : "Call stoker.deterministic(seed), or start with `stoker run --deterministic`. torch "
            "then takes a deterministic kernel, or says that it has none. `stoker repro "
            "--deterministic` tries that.",
      true};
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
  if (comparison.culprit)
    cause.text += fmt::format(" {}", describe_origin(*comparison.culprit->origin));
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
        "PYTHONHASHSEED before Python starts, as `stoker run --deterministic` does.";
    cause.suspects = {"env.PYTHONHASHSEED"};
  }
  return cause;
}

}  // namespace stoker::repro

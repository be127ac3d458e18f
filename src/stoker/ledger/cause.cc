#include "stoker/ledger/cause.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace stoker::ledger {
namespace {

constexpr std::string_view kHookFix =
    "Reduce in a fixed order: call ddp_model.register_comm_hook(None, stoker.ddp.fixed_order_hook) "
    "in both runs.";

Cause initial_cause(const Evidence& evidence) {
  const Difference& difference = evidence.difference;
  if (difference.one_sided) {
    return {"model",
            fmt::format("The models are not the same: only one has the parameter {}.",
                        difference.tensor),
            "Build the same model in both runs.",
            true,
            {"command", "git.", "script."}};
  }
  Cause cause{
      "initial_weights",
      "",
      "Call stoker.deterministic(seed), with one seed, before the model is built, or start "
      "with `stoker run --deterministic`. If the weights come from a file, load the same one.",
      false,
      {"torch.seed", "torch.version", "cpu.capability", "python.hash", "env.PYTHONHASHSEED"}};
  if (const auto seed = first_differing(evidence, "torch.seed")) {
    cause.text = fmt::format(
        "The initial weights differ because torch was not seeded, or not with the same seed: {}.",
        describe(*seed));
    return cause;
  }
  cause.text =
      "The initial weights differ although torch's seed ends up the same: the model was built "
      "before the seed was set, from another generator or in another order, or loaded from another "
      "checkpoint.";
  for (const char* key : {"torch.version", "cpu.capability"}) {
    if (const auto fact = first_differing(evidence, key)) {
      cause.text += fmt::format(" Also, {}, which can change random numbers.", describe(*fact));
    }
  }
  return cause;
}

// Never certain: gradients are seen again only at step(), and the script may have clipped them.
Cause reduction_cause(const Evidence& evidence) {
  Cause cause{"reduction", "", std::string(kHookFix), false, {"ddp.", "distributed.", "env.NCCL"}};
  if (const auto hook = first_differing(evidence, "ddp.hook")) {
    cause.text = fmt::format(
        "The gradient reduction differs: every rank computed the same gradients in both runs, and "
        "{}.",
        describe(*hook));
    return cause;
  }
  const auto layout = first_differing(evidence, "ddp.");
  // Two numbers have only one sum, whatever the order.
  if (!layout || evidence.world_size < 3) {
    cause.text =
        "Every rank computed the same gradients in both runs, and they differ after the gradient "
        "reduction: it added in another order, or the script changes gradients after backward.";
    cause.fix += " If they still differ, look at the code between backward() and step().";
    return cause;
  }
  cause.text = fmt::format(
      "The gradient reduction differs: every rank computed the same gradients in both runs, and "
      "DDP's all-reduce added them in another order, which follows its buckets ({}).",
      describe(*layout));
  if (evidence.resumed && layout->key == "ddp.buckets_rebuilt") {
    cause.text += " A new DDP rebuilds its buckets only after its first step.";
  }
  return cause;
}

// For equal inputs and unequal results. `what` ends a sentence that begins with a kernel.
Cause kernel_cause(const Evidence& evidence, std::string_view what) {
  const std::vector<std::string> suspects = {
      "torch.threads", "torch.version", "cpu.model",    "cpu.capability", "gpu.",     "switch.",
      "env.OMP",       "env.MKL",       "env.CUBLAS",   "env.ATEN",       "env.DNNL", "env.ONEDNN",
      "env.NVIDIA",    "env.TORCH",     "env.OPENBLAS", "script.",        "git.",     "command"};
  const auto differs = [&](std::string_view start) { return first_differing(evidence, start); };
  if (const auto threads = differs("torch.threads");
      threads && !evidence.facts_a.contains("gpu.model")) {
    return {
        "threads",
        fmt::format("The thread count differs ({}), and a kernel that splits its sums among "
                    "threads {}.",
                    describe(*threads), what),
        fmt::format("Use one thread count: OMP_NUM_THREADS={0}, or torch.set_num_threads({0}), in "
                    "both runs. The deterministic switch does not cure this.",
                    threads->a),
        false, suspects};
  }
  for (const char* start :
       {"switch.", "torch.version", "gpu.", "cpu.capability", "cpu.model", "env.MKL_CBWR",
        "env.CUBLAS", "env.NVIDIA", "env.TORCH", "env.DNNL", "env.ONEDNN"}) {
    if (const auto fact = differs(start)) {
      return {
          "platform", fmt::format("Another kernel ran, and {}: {}.", what, describe(*fact)),
          fmt::format("Make {} the same in both runs. Bits repeat only with the same libraries, "
                      "switches and kind of hardware.",
                      fact->key),
          false, suspects};
    }
  }
  if (differs("script.") || differs("git.")) {
    return {"code", fmt::format("The code differs between the runs, and {}.", what),
            "Run the same version of the code.", false, suspects};
  }
  Cause cause{
      "kernel",
      fmt::format("A kernel that is not deterministic, such as one that adds with atomics, {}.",
                  what),
      "Turn on torch's deterministic algorithms: call stoker.deterministic(seed), or start with "
      "`stoker run --deterministic`. `stoker repro` names the operator.",
      false, suspects};
  if (value_of(evidence.facts_a, "switch.deterministic_algorithms") == "True") {
    cause.text = fmt::format(
        "Deterministic algorithms are on, and still something {}: an extension's kernel, a "
        "generator of the model's own, or the order of a set.",
        what);
    cause.fix = "Run `stoker repro`, which names the operator, and replace or seed it.";
  }
  if (differs("command"))
    cause.text += " The commands differ too: an argument may change the model or the loss.";
  return cause;
}

Cause gradient_cause(const Evidence& evidence) {
  const Difference& difference = evidence.difference;
  if (difference.one_sided) {
    return {"model",
            fmt::format("Only one run has a gradient for {}.", difference.tensor),
            "Freeze the same parameters, and take the same branches and optimizers' turns, in both "
            "runs.",
            true,
            {"command", "git.", "script.", "optimizer"}};
  }
  if (difference.stage == Stage::kGradient && evidence.local_gradients_equal) {
    return reduction_cause(evidence);
  }
  Cause cause = kernel_cause(evidence, "gave other gradients for the same weights and inputs");
  if (!evidence.batches_seen) {
    cause.text += " No batch came from a DataLoader in this step, so the inputs may differ unseen.";
  }
  if (evidence.buffers_differ)
    cause.text += " Buffers differ too, so it began no later than the forward pass.";
  if (evidence.resumed) {
    cause.text +=
        " This is the first resumed step: the checkpoint may lack a buffer, or a GradScaler's "
        "state.";
  }
  return cause;
}

// Such a setting of an optimizer's often changes no bit.
bool chooses_a_kernel(std::string_view key) {
  return key.ends_with(".foreach") || key.ends_with(".fused") || key.ends_with(".capturable") ||
         key.ends_with(".differentiable");
}

Cause update_cause(const Evidence& evidence) {
  std::vector<std::string> settings;
  bool changes_the_formula = false;
  const std::string own = fmt::format("optimizer{}.", evidence.optimizer);
  for (const FactPair& fact : differing_facts(evidence.facts_a, evidence.facts_b)) {
    if (!fact.key.starts_with(own)) continue;
    settings.push_back(describe(fact));
    changes_the_formula |= !chooses_a_kernel(fact.key);
  }
  const bool may_lack_state = evidence.resumed && evidence.state_differs;
  if (changes_the_formula || (!settings.empty() && !may_lack_state)) {
    return {"settings",
            fmt::format("The optimizer got the same gradients and ran with other settings: {}.",
                        fmt::join(settings, "; ")),
            evidence.resumed ? "Save and restore the optimizer's and the scheduler's state_dict()."
                             : "Give both runs the same optimizer, settings and schedule.",
            evidence.exact && changes_the_formula && !may_lack_state,
            {"optimizer"}};
  }
  if (may_lack_state) {
    return {"optimizer_state",
            "The optimizer's state differs in the first resumed step: the checkpoint lacks it.",
            "Save optimizer.state_dict() with the checkpoint, and call optimizer.load_state_dict() "
            "on resuming."};
  }
  Cause cause = kernel_cause(evidence, "gave other weights for the same gradients");
  cause.text += " The script may also change weights or the optimizer's state outside step().";
  return cause;
}

}  // namespace

Cause generator_cause(const Evidence& evidence) {
  const auto& candidates =
      evidence.generators_in_use.empty() ? evidence.generators : evidence.generators_in_use;
  const std::string name = evidence.difference.stage == Stage::kGenerator || candidates.empty()
                               ? evidence.difference.tensor
                               : candidates.front();
  if (evidence.resumed) {
    return {"rng",
            fmt::format(
                "The RNG state of {} differs in the first resumed step: the checkpoint lacks it, "
                "or something drew from it after it was restored.",
                name),
            "Save stoker.rng_state() in the checkpoint, and call stoker.set_rng_state(state) last "
            "of all before training goes on. From the middle of an epoch, use stoker.DataLoader "
            "and its state_dict() too."};
  }
  if (evidence.evaluation_batches_a != evidence.evaluation_batches_b) {
    return {
        "rng",
        fmt::format(
            "The RNG state of {} differs after {} evaluation batches in A and {} in B: torch's "
            "iter(DataLoader) draws from the global generator, even without shuffling.",
            name, evidence.evaluation_batches_a, evidence.evaluation_batches_b),
        "Give the evaluation loader generator=torch.Generator(), or use stoker.DataLoader, which "
        "never draws from the trainer's generators."};
  }
  return {
      "rng",
      fmt::format("The RNG state of {} differs: it was not seeded alike, or one run drew more "
                  "numbers from it.",
                  name),
      "Call stoker.deterministic(seed) at the start, or use `stoker run --deterministic`. If it is "
      "seeded, find what draws in only one run, such as logging, and give that its own generator.",
      false,
      {"torch.seed", "env.PL_", "env.STOKER_SEED", "command"}};
}

Cause find_cause(const Evidence& evidence) {
  switch (evidence.difference.stage) {
    case Stage::kInitial:
      return initial_cause(evidence);
    case Stage::kBatch:
      return batch_cause(evidence);
    case Stage::kGenerator:
      return generator_cause(evidence);
    case Stage::kLocalGradient:
    case Stage::kGradient:
      return gradient_cause(evidence);
    case Stage::kParameter:
    case Stage::kOptimizerState:
      return update_cause(evidence);
    case Stage::kBuffer:
      return {
          "buffer",
          fmt::format(
              "The buffer {} differs while gradients and parameters are equal: it {}, or was "
              "updated outside training, as by evaluation without model.eval().",
              evidence.difference.tensor,
              evidence.resumed ? "was not restored" : "started with other values"),
          "Save and restore the model's whole state_dict(), build it after seeding, and evaluate "
          "under model.eval()."};
    case Stage::kFinalWeights:
      break;
  }
  return {"final_weights",
          "All recorded steps are equal and the final weights are not: they were changed after the "
          "last step, or in tensors that --every left out.",
          "Record both runs without --every. If the steps are still equal, look at what the script "
          "does after training.",
          false,
          {"command"}};
}

std::optional<FactPair> first_differing(const Evidence& evidence, std::string_view start) {
  for (FactPair& pair : differing_facts(evidence.facts_a, evidence.facts_b)) {
    if (pair.key.starts_with(start)) return std::move(pair);
  }
  return {};
}

}  // namespace stoker::ledger

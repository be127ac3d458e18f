#include "stoker/ledger/cause.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <utility>

#include "stoker/text/strings.h"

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
  if (are_seeded(evidence)) {
    cause.fix =
        "Give a constant to the script's own seeding and to any generator that it makes, seed "
        "before the model is built, and load any weights from the same file." +
        hash_seed_fix(evidence.facts_a, evidence.facts_b);
  }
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
  if (evidence.world_size != evidence.world_size_b) {
    return {"ranks",
            fmt::format("Something that depends on the number of ranks {}: code between the loader "
                        "and the loop over micro-batches sees only one rank's slice, and a "
                        "collective within that loop only the micro-batches that run with it.",
                        what),
            "Move all that mixes or counts rows, such as mixup, into the loop over micro-batches, "
            "call no collective there, and scale nothing by the number of ranks.",
            false, suspects};
  }
  const Facts& facts = evidence.facts_a;
  const bool is_deterministic = value_of(facts, "switch.deterministic_algorithms") == "True";
  const bool is_serial = value_of(facts, "torch.threads") == "1" && !facts.contains("gpu.model");
  Cause cause{"kernel", "", "", false, suspects, /*needs_trace=*/true};
  cause.fix =
      "Give each generator that the script makes a seed, as in numpy.random.default_rng(0).";
  if (is_deterministic || is_serial) {
    cause.text = fmt::format(
        "{}, and still something {}: a generator outside the global seeds, such as an unseeded "
        "numpy.random.default_rng(), the order of a set, or an extension's kernel.",
        is_deterministic ? "Deterministic algorithms are on" : "One thread cannot race", what);
    cause.fix += hash_seed_fix(facts, evidence.facts_b);
  } else {
    cause.text = fmt::format(
        "A kernel that is not deterministic, such as one that adds with atomics, {}. Or the "
        "training loop draws from a generator outside the global seeds.",
        what);
    cause.fix = fmt::format("{} {}", determinism_fix(facts), cause.fix);
  }
  if (differs("command"))
    cause.text += " The commands differ too: an argument may change the model or the loss.";
  return cause;
}

// For a tensor or a module that no optimizer changes.
Cause untrained_cause(const Evidence& evidence) {
  const std::string& name = evidence.difference.tensor;
  Cause cause{"untrained", "", "", false, {"command", "script.", "git."}};
  if (evidence.resumed) {
    cause.text = fmt::format(
        "{}, which no optimizer trains, differs in the first resumed step: the checkpoint lacks "
        "it, "
        "or was saved before its update.",
        name);
    cause.fix =
        "Save that module's state_dict() after its update, with any counter that the update uses, "
        "and load it on resuming.";
  } else if (evidence.is_first) {
    cause.text = fmt::format(
        "{}, which no optimizer has trained, differs from the start: it was built before the seed "
        "was set, or loaded from another file.",
        name);
    cause.fix = "Build that module after seeding, or load it from the same file in both runs.";
  } else {
    cause.text = fmt::format(
        "{} differs, and no optimizer trains it. All that optimizers had trained was equal, so the "
        "script updates it otherwise: an average of the weights has another decay, or is updated "
        "at steps that the clock or an unseeded generator chooses.",
        name);
    cause.fix =
        "Update that module with the same settings and at the same steps in both runs, and seed "
        "any generator that its update uses.";
  }
  return cause;
}

// For runs that use stoker.ddp.MicroBatches otherwise, or for only a part of what they train.
std::optional<Cause> micro_batch_cause(const Evidence& evidence) {
  if (const auto size = first_differing(evidence, kMicroBatchFact)) {
    return Cause{
        "micro_batches",
        fmt::format("The batches are cut into other micro-batches, which have other random "
                    "numbers and add up in another order: {}.",
                    describe(*size)),
        "Give stoker.ddp.MicroBatches the same size in both runs.",
        false,
        {"micro_batches."}};
  }
  for (const auto& [run, discord] :
       {std::pair("A", &evidence.discord_a), std::pair("B", &evidence.discord_b)}) {
    if (!*discord || (*discord)->kind != Kind::kGradients) continue;
    return Cause{
        "ranks",
        fmt::format("In {}, rank {} has another gradient of {} than rank 0: that parameter "
                    "is not in the model that MicroBatches was given, or a backward() ran "
                    "outside its loop.",
                    run, (*discord)->rank, (*discord)->tensor),
        "Give stoker.ddp.MicroBatches all that is trained, as in nn.ModuleList([model, "
        "loss]), and call backward() only within its loop."};
  }
  return {};
}

Cause gradient_cause(const Evidence& evidence) {
  const Difference& difference = evidence.difference;
  if (std::optional<Cause> cause = micro_batch_cause(evidence)) return *cause;
  if (difference.one_sided) {
    return {"model",
            fmt::format("Only one run has a gradient for {}.", difference.tensor),
            "Freeze the same parameters, and take the same branches and optimizers' turns, in both "
            "runs. Seed any generator that chooses them.",
            false,
            {"command", "git.", "script.", "optimizer"},
            /*needs_trace=*/true};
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

// Any other may have no effect in the step, as momentum has none in the first.
bool changes_every_update(const FactPair& fact) {
  return fact.a != "unset" && fact.b != "unset" &&
         (fact.key.ends_with(".lr") || fact.key.ends_with(".weight_decay") ||
          fact.key.ends_with(".maximize"));
}

// As "0" and "0.0" are.
bool are_equal_numbers(const FactPair& fact) {
  const auto numbers = [](const std::string& text) {
    std::vector<double> values;
    for (const std::string_view piece : split_at_any(text, "(), ")) {
      const std::string word(piece);
      char* end = nullptr;
      values.push_back(std::strtod(word.c_str(), &end));
      if (*end != '\0') return std::vector<double>();
    }
    return values;
  };
  return !numbers(fact.a).empty() && numbers(fact.a) == numbers(fact.b);
}

Cause update_cause(const Evidence& evidence) {
  if (evidence.difference.stage == Stage::kParameter && !evidence.has_gradient) {
    Evidence later = evidence;
    later.is_first = false;  // its initial value was equal
    return untrained_cause(later);
  }
  std::vector<std::string> settings;
  bool changes_the_formula = false;
  bool is_proven = false;
  const std::string own = fmt::format("optimizer{}.", evidence.optimizer);
  for (const FactPair& fact : differing_facts(evidence.facts_a, evidence.facts_b)) {
    if (!fact.key.starts_with(own) || are_equal_numbers(fact)) continue;
    settings.push_back(describe(fact));
    changes_the_formula |= !chooses_a_kernel(fact.key);
    is_proven |= changes_every_update(fact) && evidence.difference.stage == Stage::kParameter;
  }
  const bool may_lack_state = evidence.resumed && evidence.state_differs;
  if (changes_the_formula || (!settings.empty() && !may_lack_state)) {
    return {"settings",
            fmt::format("The optimizer got the same gradients and ran with other settings: {}.",
                        fmt::join(settings, "; ")),
            evidence.resumed ? "Save and restore the optimizer's and the scheduler's state_dict()."
                             : "Give both runs the same optimizer, settings and schedule.",
            evidence.exact && is_proven && !may_lack_state,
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

Cause final_cause(const Evidence& evidence) {
  Cause cause{
      "final_weights",
      "All recorded steps are equal and the final weights are not: they were changed after "
      "the last step",
      "Make what the script does to the model after training the same in both runs, such as "
      "loading the best checkpoint or averaging several, and seed what it draws.",
      false,
      {"command"}};
  cause.text += evidence.exact ? "." : ", or in tensors that --every left out.";
  if (!evidence.exact) cause.fix += " If it does nothing, record both runs without --every.";
  return cause;
}

}  // namespace

bool is_seeded(const Facts& facts) {
  return facts.contains("env.STOKER_SEED") && facts.contains("env.CUBLAS_WORKSPACE_CONFIG");
}

bool are_seeded(const Evidence& evidence) {
  return is_seeded(evidence.facts_a) && is_seeded(evidence.facts_b) &&
         !first_differing(evidence, "env.STOKER_SEED");
}

std::string determinism_fix(const Facts& facts) {
  return is_seeded(facts)
             ? "The script turns torch's deterministic algorithms off again: remove that."
             : "Turn on torch's deterministic algorithms: call stoker.deterministic(seed), or "
               "start "
               "with `stoker run --deterministic`.";
}

std::string hash_seed_fix(const Facts& a, const Facts& b) {
  if (value_of(a, "python.hash") == value_of(b, "python.hash")) return "";
  return " If that is not enough, set PYTHONHASHSEED before Python starts: it differs between the "
         "runs, and decides the order of a set.";
}

Cause find_cause(const Evidence& evidence) {
  switch (evidence.difference.stage) {
    case Stage::kInitial:
      return initial_cause(evidence);
    case Stage::kBatch:
      return batch_cause(evidence);
    case Stage::kGenerator:
      return generator_cause(evidence);
    case Stage::kUntrained:
    case Stage::kUntrainedBuffer:
      return untrained_cause(evidence);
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
  return evidence.difference.tensor.empty() ? final_cause(evidence) : untrained_cause(evidence);
}

std::optional<FactPair> first_differing(const Evidence& evidence, std::string_view start) {
  for (FactPair& pair : differing_facts(evidence.facts_a, evidence.facts_b)) {
    if (pair.key.starts_with(start)) return std::move(pair);
  }
  return {};
}

}  // namespace stoker::ledger

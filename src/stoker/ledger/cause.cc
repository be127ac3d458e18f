#include "stoker/ledger/cause.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/text/humanize.h"
#include "stoker/text/strings.h"

namespace stoker::ledger {
namespace {

constexpr std::string_view kHookFix =
    "Reduce in a fixed order: call ddp_model.register_comm_hook(None, stoker.ddp.fixed_order_hook) "
    "in both runs. If they still differ, look at the code between backward() and step().";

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

// The facts that differ and can choose another kernel on a device that a run uses, the likeliest
// first.
std::vector<FactPair> platform_facts(const Evidence& evidence) {
  const bool has_gpu =
      evidence.facts_a.contains("gpu.model") || evidence.facts_b.contains("gpu.model");
  const bool has_cuda = has_gpu && (value_of(evidence.facts_a, "gpu.model") != "mps" ||
                                    value_of(evidence.facts_b, "gpu.model") != "mps");
  const auto is_cudas = [](std::string_view key) {
    return key.starts_with("switch.cudnn") || key.starts_with("env.NVIDIA") ||
           key.find("CUBLAS") != std::string_view::npos;
  };
  const std::vector<FactPair> differing = differing_facts(evidence.facts_a, evidence.facts_b);
  std::vector<FactPair> facts;
  for (const char* start :
       {"switch.", "torch.version", "gpu.", "cpu.capability", "cpu.model", "env.MKL_CBWR",
        "env.MKL_ENABLE", "env.CUBLAS", "env.NVIDIA", "env.TORCH", "env.DNNL", "env.ONEDNN"}) {
    for (const FactPair& fact : differing) {
      if (fact.key.starts_with(start) && (has_cuda || !is_cudas(fact.key))) facts.push_back(fact);
    }
  }
  return facts;
}

// Each difference in the set-up that can explain unequal results. `what` ends a sentence that
// begins with a kernel.
std::vector<Cause> setup_causes(const Evidence& evidence, std::string_view what) {
  std::vector<Cause> causes;
  if (const auto threads = first_differing(evidence, "torch.threads");
      threads && !evidence.facts_a.contains("gpu.model")) {
    causes.push_back(
        {"threads",
         fmt::format("The thread count differs ({}), and a kernel that splits its sums among "
                     "threads {}.",
                     describe(*threads), what),
         fmt::format("Use one thread count: OMP_NUM_THREADS={0}, or torch.set_num_threads({0}), in "
                     "both runs. The deterministic switch does not cure this.",
                     threads->a)});
  }
  if (const std::vector<FactPair> facts = platform_facts(evidence); !facts.empty()) {
    std::vector<std::string> keys(facts.size());
    std::ranges::transform(facts, keys.begin(), &FactPair::key);
    causes.push_back(
        {"platform", fmt::format("Another kernel ran, and {}: {}.", what, describe(facts.front())),
         fmt::format("Make {} the same in both runs. Bits repeat only with the same libraries, "
                     "switches and kind of hardware.",
                     listed(keys)),
         false, keys});
  }
  if (first_differing(evidence, "script.") || first_differing(evidence, "git.")) {
    causes.push_back({"code", fmt::format("The code differs between the runs, and {}.", what),
                      "Run the same version of the code."});
  }
  if (evidence.is_joined && !evidence.batches_seen) {
    causes.push_back(
        {"ranks",
         "The batches may depend on the number of ranks. Across numbers of ranks only the global "
         "batches of stoker.DataLoader are compared, and a run has none in this step.",
         "Take the batches from stoker.DataLoader(seed=..., distributed=True), at the same global "
         "batch size."});
  }
  if (evidence.world_size != evidence.world_size_b) {
    causes.push_back(
        {"ranks",
         fmt::format("Something that depends on the number of ranks {}: code between the loader "
                     "and the loop over micro-batches sees only one rank's slice, and a "
                     "collective within that loop only the micro-batches that run with it.",
                     what),
         "Move all that mixes or counts rows, such as mixup, into the loop over micro-batches, "
         "call no collective there, and scale nothing by the number of ranks."});
  }
  return causes;
}

// For a step that would not repeat even with one set-up.
Cause kernel_cause(const Evidence& evidence, std::string_view what) {
  const Facts& facts = evidence.facts_a;
  const bool is_deterministic = value_of(facts, "switch.deterministic_algorithms") == "True";
  const bool is_serial = value_of(facts, "torch.threads") == "1" && !facts.contains("gpu.model");
  Cause cause{"kernel",
              "",
              "Give each generator that the script makes a seed, as in "
              "numpy.random.default_rng(0), and set the global seeds before anything draws.",
              false,
              {"torch.threads", "env.OMP", "env.MKL", "env.ATEN", "env.OPENBLAS"}};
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
  return cause;
}

// For a step whose results differ, although all that was recorded before them is equal.
Cause step_cause(const Evidence& evidence, std::string_view what) {
  std::vector<Cause> causes = setup_causes(evidence, what);
  causes.push_back(kernel_cause(evidence, what));
  // The initial weights are recorded as the first step() begins, and all others as a step() ends.
  if (!evidence.is_first || evidence.resumed || evidence.difference.stage > Stage::kGradient) {
    causes.push_back(
        {"between_steps",
         "The script changed weights or the optimizer's state outside step(), as a clamp or "
         "Lookahead does, and not alike in both runs. A ledger has them only as each step() leaves "
         "them.",
         "Make such changes at the same steps and with the same settings in both runs."});
  }
  causes.push_back({"code",
                    first_differing(evidence, "command")
                        ? "The commands differ, and an argument may change the model or the loss."
                        : "Something that is not recorded changes the model or the loss, such as a "
                          "configuration file, an environment variable or an imported module.",
                    "Give both runs the same options and code.",
                    false,
                    {"script.", "git.", "command"}});
  return first_of(std::move(causes));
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
            {"command", "git.", "script.", "optimizer"}};
  }
  if (difference.stage == Stage::kGradient && evidence.local_gradients_equal) {
    return reduction_cause(evidence);
  }
  Cause cause = step_cause(evidence, "gave other gradients");
  if (!evidence.batches_seen && !evidence.is_joined) {
    cause.text +=
        " At least one run has no training batch from a DataLoader in this step, so the inputs may "
        "differ unseen.";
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
  std::vector<Cause> causes;
  if (changes_the_formula || (!settings.empty() && !may_lack_state)) {
    causes.push_back(
        {"settings",
         fmt::format("The optimizer got the same gradients and ran with other settings: {}.",
                     fmt::join(settings, "; ")),
         evidence.resumed ? "Save and restore the optimizer's and the scheduler's state_dict()."
                          : "Give both runs the same optimizer, settings and schedule.",
         evidence.exact && is_proven && !may_lack_state,
         {"optimizer"}});
    if (causes.front().certain) return causes.front();
  }
  if (may_lack_state) {
    causes.push_back(
        {"optimizer_state",
         "The optimizer's state differs in the first resumed step: the checkpoint lacks it.",
         "Save optimizer.state_dict() with the checkpoint, and call optimizer.load_state_dict() "
         "on resuming."});
  } else {
    causes.push_back(step_cause(evidence, "gave other weights for the same gradients"));
  }
  return first_of(std::move(causes));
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

Cause cause_by_stage(const Evidence& evidence) {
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
  Cause cause = cause_by_stage(evidence);
  cause.needs_rerun = !cause.certain;
  return cause;
}

Cause first_of(std::vector<Cause> causes) {
  ensure(!causes.empty(), "a difference has no possible cause");
  Cause first = std::move(causes.front());
  for (size_t i = 1; i < causes.size(); ++i) {
    const Cause& next = causes[i];
    first.suspects.insert(first.suspects.end(), next.suspects.begin(), next.suspects.end());
    first.alternatives.push_back({next.kind, next.text, next.fix});
    first.alternatives.insert(first.alternatives.end(), next.alternatives.begin(),
                              next.alternatives.end());
  }
  return first;
}

std::optional<FactPair> first_differing(const Evidence& evidence, std::string_view start) {
  for (FactPair& pair : differing_facts(evidence.facts_a, evidence.facts_b)) {
    if (pair.key.starts_with(start)) return std::move(pair);
  }
  return {};
}

}  // namespace stoker::ledger

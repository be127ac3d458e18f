#include <fmt/format.h>

#include "stoker/ledger/cause.h"

namespace stoker::ledger {
namespace {

struct PhaseWords {
  std::string_view when;
  std::string_view why;
  std::string_view fix;
};

PhaseWords words_for(Phase phase, bool is_torchs) {
  switch (phase) {
    case Phase::kLoading:
      return {"while loading",
              "torch's iter(DataLoader) draws from the global generator, and without workers so do "
              "the dataset and its transforms",
              "Use stoker.DataLoader(seed=...) in both runs, which never draws from the trainer's "
              "generators, or give both runs' loaders the same settings and transforms."};
    case Phase::kForward:
      return {
          "in the forward pass",
          "dropout is on in one run only or meets other shapes, or something else draws "
          "between the fetch and backward()",
          "Give both runs the same dropout and the same model.train(). Give whatever else draws "
          "there, such as logging, a generator of its own."};
    case Phase::kBackward:
      return {"in the backward pass",
              "activation checkpointing computes the forward pass again, and unless it preserves "
              "the RNG state it gets other dropout masks, and so wrong gradients",
              is_torchs
                  ? "Leave preserve_rng_state=True in torch.utils.checkpoint.checkpoint(). If a "
                    "hook or a backward() of your own draws, give it a generator of its own."
                  : "Draw outside the checkpointed function, and pass the numbers in: checkpoint() "
                    "preserves only torch's generators. Give a hook a generator of its own."};
    case Phase::kEvaluation:
      return {
          "during evaluation",
          "torch's iter(DataLoader) draws from the global generator, even without shuffling, "
          "and so do random transforms, sampling, and dropout outside model.eval()",
          "Take state = stoker.rng_state() before each evaluation, and call "
          "stoker.set_rng_state(state) after it. If only the loader draws, it is enough to give "
          "that generator=torch.Generator()."};
    case Phase::kStart:
    case Phase::kLoop:
      break;
  }
  return {"between backward() and the next batch",
          "something such as logging, saving or sampling draws there",
          "Give what draws there a generator of its own, or put it between state = "
          "stoker.rng_state() and stoker.set_rng_state(state)."};
}

Cause draws_cause(const ExtraDraws& draws) {
  const PhaseWords words = words_for(draws.phase, draws.generator.starts_with("torch"));
  const std::string who = draws.run == 0 ? std::string("the runs drew unequally many numbers")
                                         : fmt::format("{} drew extra numbers", draws.run);
  return {.kind = "rng",
          .text = fmt::format(
              "The RNG state of {} differs because {} {}, at step {}. A usual reason: {}.",
              draws.generator, who, words.when, draws.step, words.why),
          .fix = std::string(words.fix),
          .suspects = {"command", "script.", "loader"},
          .draws = draws};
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
  if (const auto draws = evidence.draws.find(name); draws != evidence.draws.end()) {
    return draws_cause(draws->second);
  }
  if (evidence.evaluation_batches_a != evidence.evaluation_batches_b) {
    const PhaseWords words = words_for(Phase::kEvaluation, true);
    return {
        "rng",
        fmt::format("The RNG state of {} differs after {} evaluation batches in A and {} in B: "
                    "{}.",
                    name, evidence.evaluation_batches_a, evidence.evaluation_batches_b, words.why),
        std::string(words.fix)};
  }
  Cause cause{"rng", "", "", false, {"torch.seed", "env.PL_", "env.STOKER_SEED", "command"}};
  if (evidence.world_size != evidence.world_size_b) {
    cause.text = fmt::format(
        "The RNG state of {} differs outside the loop over micro-batches, where a rank draws only "
        "for its own slice of the batch.",
        name);
    cause.fix =
        "Move what draws, such as mixup, into the loop over micro-batches, where the random "
        "numbers depend on neither the ranks nor the checkpoint.";
  } else if (are_seeded(evidence)) {
    cause.text = fmt::format(
        "The RNG state of {} differs although Stoker seeded it alike: the script seeds it again, "
        "as from the clock, or one run drew more numbers from it.",
        name);
    cause.fix =
        "Give the script's own seeding a constant, and give what draws in only one run a generator "
        "of its own.";
  } else {
    cause.text = fmt::format(
        "The RNG state of {} differs: it was not seeded alike, or one run drew more numbers from "
        "it.",
        name);
    cause.fix =
        "Call stoker.deterministic(seed) at the start, or use `stoker run --deterministic`. If it "
        "is seeded, find what draws in only one run, and give that a generator of its own.";
  }
  return cause;
}

}  // namespace stoker::ledger

// Where two records of one step first differ. All of this is pure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/ledger/record.h"

namespace stoker::ledger {

// In the order in which a step goes through them.
enum class Stage : uint8_t {
  kInitial,
  kBatch,
  kGenerator,
  kUntrained,  // which a step may read, as it does a teacher
  kLocalGradient,
  kGradient,
  kParameter,
  kBuffer,
  kOptimizerState,
  kUntrainedBuffer,
  kFinalWeights,
};

struct Difference {
  Stage stage = Stage::kInitial;
  // Empty for the number of batches, and for the final weights unless they are an untrained
  // module's.
  std::string tensor{};
  size_t differing = 0;  // of the stage's tensors
  size_t compared = 0;
  bool one_sided = false;  // only one run has `tensor`
  Batch batch_a{};         // these two for kBatch, where `tensor` is one of their fields
  Batch batch_b{};
};

// The names in a.sections[kGenerators] whose states differ in b.
std::vector<std::string> differing_generators(const Step& a, const Step& b);

// Compares the tensors that both sections name. With `same_names`, a tensor that only one has is a
// difference too. The result names the first tensor that differs, or among gradients the last,
// which is the first that backward computes.
std::optional<Difference> compare_sections(Stage stage, const Section& a, const Section& b,
                                           bool same_names);

// Compares two batches' content. Fields of strings count only if `with_text`. Indices never count,
// because the model sees only the content.
std::optional<Difference> compare_batches(const Batch& a, const Batch& b, bool with_text);

// Compares all but the initial weights, the batches, the generators and the local gradients.
// Modules that no optimizer trains are compared where both runs have them.
std::optional<Difference> compare_outcomes(const Step& a, const Step& b);

// A difference in strings, in the number of batches or in local gradients counts only if the step's
// outcome differs too: paths are often strings, and a script may look at a batch without using it.
// Generators and batches fetched in the background need the steps before, and are left out.
//
// A resumed run's first step lacks what the full run fetched between its last two, so under
// `resumed` only the last batches are compared.
std::optional<Difference> compare_steps(const Step& a, const Step& b, bool resumed);

// True if `step` has left the parameters as they are in `initial`, as far as both name them.
bool leads_to(const Step& step, const Section& initial);

}  // namespace stoker::ledger

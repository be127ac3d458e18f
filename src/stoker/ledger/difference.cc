#include "stoker/ledger/difference.h"

#include <algorithm>

namespace stoker::ledger {
namespace {

const Field* find_field(const Batch& batch, const std::string& name) {
  const auto place = std::ranges::find(batch.fields, name, &Field::name);
  return place == batch.fields.end() ? nullptr : &*place;
}

std::vector<const Batch*> foreground(const Step& step) {
  std::vector<const Batch*> batches;
  for (const Batch& batch : step.batches) {
    if (!batch.background) batches.push_back(&batch);
  }
  return batches;
}

std::optional<Difference> compare_inputs(const Step& a, const Step& b, bool resumed, bool matters) {
  const std::vector<const Batch*> ours = foreground(a);
  const std::vector<const Batch*> theirs = foreground(b);
  const bool paired = ours.size() == theirs.size() && a.earlier_batches == b.earlier_batches;
  if (!paired && !matters) return {};
  if (!resumed && (!paired || a.earlier_digest != b.earlier_digest)) {
    // A run whose loader is not seen at all has no batches to count.
    if (ours.empty() != theirs.empty()) return {};
    return Difference{.stage = Stage::kBatch};
  }
  for (size_t back = std::min(ours.size(), theirs.size()); back > 0; --back) {
    const Batch& our = *ours[ours.size() - back];
    const Batch& their = *theirs[theirs.size() - back];
    if (auto found = compare_batches(our, their, /*with_text=*/false)) return found;
    if (auto found = matters ? compare_batches(our, their, true) : std::nullopt) return found;
  }
  return {};
}

}  // namespace

std::vector<std::string> differing_generators(const Step& a, const Step& b) {
  std::vector<std::string> names;
  const Section& ours = a[Kind::kGenerators];
  for (size_t i = 0; i < ours.values.size(); ++i) {
    const std::string& name = ours.names->list()[i];
    const std::optional<uint64_t> theirs = b[Kind::kGenerators].find(name);
    if (theirs && *theirs != ours.values[i]) names.push_back(name);
  }
  return names;
}

std::optional<Difference> compare_sections(Stage stage, const Section& a, const Section& b,
                                           bool same_names) {
  if (a.is_same_as(b)) return {};
  Difference found{.stage = stage};
  const auto note = [&](const std::string& name, bool one_sided) {
    const bool replaces =
        one_sided ? !found.one_sided : stage == Stage::kGradient && !found.one_sided;
    if (++found.differing == 1 || replaces) {
      found.tensor = name;
      found.one_sided = one_sided;
    }
  };
  for (size_t i = 0; i < a.values.size(); ++i) {
    const std::string& name = a.names->list()[i];
    const std::optional<uint64_t> theirs = b.find(name);
    if (!theirs && !same_names) continue;
    ++found.compared;
    if (theirs != a.values[i]) note(name, !theirs);
  }
  for (size_t i = 0; same_names && i < b.values.size(); ++i) {
    const std::string& name = b.names->list()[i];
    if (a.find(name)) continue;
    ++found.compared;
    note(name, true);
  }
  return found.differing == 0 ? std::nullopt : std::optional(std::move(found));
}

std::optional<Difference> compare_batches(const Batch& a, const Batch& b, bool with_text) {
  if (a.fields == b.fields) return {};
  Difference found{.stage = Stage::kBatch};
  const auto check = [&](const Field& field, const Field* other) {
    const bool is_text = field.dtype == kText && (other == nullptr || other->dtype == kText);
    if (is_text && !with_text) return;
    ++found.compared;
    if ((other != nullptr && *other == field) || ++found.differing > 1) return;
    found.tensor = field.name;
    found.one_sided = other == nullptr;
  };
  for (const Field& field : a.fields) check(field, find_field(b, field.name));
  for (const Field& field : b.fields) {
    if (find_field(a, field.name) == nullptr) check(field, nullptr);
  }
  if (found.differing == 0) return {};
  found.batch_a = a;
  found.batch_b = b;
  return found;
}

std::optional<Difference> compare_outcomes(const Step& a, const Step& b) {
  constexpr std::pair<Stage, Kind> kOrder[] = {{Stage::kUntrained, Kind::kUntrained},
                                               {Stage::kGradient, Kind::kGradients},
                                               {Stage::kParameter, Kind::kParameters},
                                               {Stage::kBuffer, Kind::kBuffers},
                                               {Stage::kOptimizerState, Kind::kOptimizerState},
                                               {Stage::kUntrainedBuffer, Kind::kUntrainedBuffers}};
  for (const auto& [stage, kind] : kOrder) {
    const bool same_names = a.full && b.full && kind < Kind::kUntrained;
    if (auto found = compare_sections(stage, a[kind], b[kind], same_names)) return found;
  }
  return {};
}

std::optional<Difference> compare_steps(const Step& a, const Step& b, bool resumed) {
  if (!resumed && a[Kind::kInitial].names && b[Kind::kInitial].names) {
    auto found = compare_sections(Stage::kInitial, a[Kind::kInitial], b[Kind::kInitial], true);
    if (found) return found;
  }
  std::optional<Difference> outcome = compare_outcomes(a, b);
  if (auto found = compare_inputs(a, b, resumed, outcome.has_value())) return found;
  if (outcome && outcome->stage == Stage::kGradient && !outcome->one_sided) {
    constexpr Kind kLocal = Kind::kLocalGradients;
    if (auto found = compare_sections(Stage::kLocalGradient, a[kLocal], b[kLocal], false))
      return found;
  }
  return outcome;
}

bool leads_to(const Step& step, const Section& initial) {
  const Section& parameters = step[Kind::kParameters];
  bool any = false;
  for (size_t i = 0; i < parameters.values.size(); ++i) {
    const std::optional<uint64_t> wanted = initial.find(parameters.names->list()[i]);
    if (wanted && *wanted != parameters.values[i]) return false;
    any = any || wanted.has_value();
  }
  return any;
}

}  // namespace stoker::ledger

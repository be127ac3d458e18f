#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "stoker/ledger/cause.h"

namespace stoker::ledger {
namespace {

// How two batches with the same fields, dtypes and number of rows differ.
struct Rows {
  size_t count = 0;
  std::set<size_t> differing;
  bool permuted = true;  // each field holds the same rows, in some order
  bool inputs_differ = false;
  bool labels_differ = false;
  bool has_inputs = false;
};

// By its name in a mapping; in a tuple, all that follows the input.
bool is_label(const Field& field) {
  const std::string& name = field.name;
  for (const char* word : {"label", "target", "class", "[y]"}) {
    if (name.find(word) != std::string::npos) return true;
  }
  constexpr std::string_view kStart = "batch[";
  return name.starts_with(kStart) && name.size() > kStart.size() && name[kStart.size()] >= '1' &&
         name[kStart.size()] <= '9';
}

// The fields that decide a batch's content. Strings are left out unless they are all that differs.
std::vector<Field> deciding_fields(const Batch& batch, bool with_text) {
  std::vector<Field> fields = batch.fields;
  std::erase_if(fields, [&](const Field& field) { return field.dtype == kText && !with_text; });
  return fields;
}

std::optional<Rows> compare_rows(const Difference& difference) {
  const bool with_text = !compare_batches(difference.batch_a, difference.batch_b, false);
  const std::vector<Field> ours = deciding_fields(difference.batch_a, with_text);
  const std::vector<Field> theirs = deciding_fields(difference.batch_b, with_text);
  if (ours.size() != theirs.size()) return {};
  Rows rows;
  for (const Field& field : ours) rows.count = std::max(rows.count, field.rows.size());
  for (size_t i = 0; i < ours.size(); ++i) {
    Field a = ours[i];
    Field b = theirs[i];
    if (a.name != b.name || a.dtype != b.dtype || a.rows.size() != b.rows.size()) return {};
    rows.has_inputs |= !is_label(a);
    if (a == b) continue;
    (is_label(a) ? rows.labels_differ : rows.inputs_differ) = true;
    // A field that is not split by sample, or has another shape, may differ anywhere.
    const bool by_row = a.rows.size() == rows.count && a.shape == b.shape;
    for (size_t row = 0; row < rows.count; ++row) {
      if (!by_row || a.rows[row] != b.rows[row]) rows.differing.insert(row);
    }
    std::ranges::sort(a.rows);
    std::ranges::sort(b.rows);
    rows.permuted &= a == b;
  }
  return rows;
}

// Without indices, the longest first dimension of a field. That is nearly always the samples.
size_t rows_in(const Batch& batch) {
  size_t rows = 0;
  for (const Field& field : batch.fields) rows = std::max(rows, field.rows.size());
  return batch.indices.empty() ? rows : batch.indices.size();
}

class Judge {
 public:
  explicit Judge(const Evidence& evidence)
      : evidence_(evidence), a_(evidence.difference.batch_a), b_(evidence.difference.batch_b) {}

  Cause cause() const {
    if (evidence_.difference.tensor.empty()) {
      return {"batch_count",
              "The runs fetched other batches for this step, or another number of them: gradient "
              "accumulation differs, a step was skipped, or one run evaluates with gradients on.",
              "Use the same accumulation in both runs. Put any evaluation between state = "
              "stoker.rng_state() and stoker.set_rng_state(state).",
              false,
              {"loader", "command"}};
    }
    const std::optional<Rows> rows = compare_rows(evidence_.difference);
    const bool indexed = !a_.indices.empty() && !b_.indices.empty();
    if (rows_in(a_) != rows_in(b_)) return sizes(indexed);
    if (indexed ? a_.indices != b_.indices : rows && rows->permuted) return order();
    if (!rows) return form();
    if (indexed && rows->count >= 4 &&
        rows->differing.size() <= std::max<size_t>(1, rows->count / 8) &&
        evidence_.generators_in_use.empty()) {
      return samples(*rows);
    }
    if (rows->has_inputs && !rows->inputs_differ) return labels();
    return content(*rows, indexed);
  }

 private:
  // The runs may number their loaders differently.
  std::optional<FactPair> setting(std::string_view name) const {
    const std::string a = fmt::format("loader{}.{}", a_.loader, name);
    const std::string b = fmt::format("loader{}.{}", b_.loader, name);
    if (!evidence_.facts_a.contains(a) || !evidence_.facts_b.contains(b)) return {};
    std::optional<FactPair> fact = compare_fact(evidence_.facts_a, a, evidence_.facts_b, b);
    if (fact) fact->key = name;
    return fact;
  }

  bool has_stokers_loader() const {
    return value_of(evidence_.facts_a, fmt::format("loader{}.class", a_.loader)) ==
           "stoker.DataLoader";
  }

  // Whether the loader's samples may draw from the trainer's generators, or from workers' that
  // those have seeded.
  bool draws_from_the_globals() const {
    const std::string workers =
        value_of(evidence_.facts_a, fmt::format("loader{}.num_workers", a_.loader));
    return !has_stokers_loader() && (evidence_.loading_draws || workers != "0");
  }

  bool hash_seeds_differ() const { return first_differing(evidence_, "python.hash").has_value(); }

  // A loader's batch_size counts only where the batches bear it out: a wrapper may hide it.
  Cause sizes(bool indexed) const {
    const std::string a = std::to_string(rows_in(a_));
    const std::string b = std::to_string(rows_in(b_));
    Cause cause{"batch_form",
                fmt::format("The batch has {} rows in A and {} in B", a, b),
                "Give both runs the same data, drop_last and batch sampler, and the same global "
                "batch size.",
                false,
                {"loader"}};
    const std::optional<FactPair> size = setting("batch_size");
    if (size && size->a == a && size->b == b) {
      cause.text += ", as the loaders' batch_size says.";
      cause.fix = "Use the same batch_size in both runs.";
      cause.certain = true;
    } else if (evidence_.world_size != evidence_.world_size_b) {
      cause.text += ", on all ranks together.";
      cause.fix = "Give each rank's loader the same global batch size divided by the ranks.";
    } else if (evidence_.resumed || !indexed) {
      cause.text += ": it is another batch of the epoch, or the loaders cut it otherwise.";
      if (evidence_.resumed) cause.fix = "Save and restore the loader's position. " + cause.fix;
    } else {
      cause.text += ": the datasets' sizes, drop_last or the batch samplers differ.";
    }
    return cause;
  }

  Cause form() const {
    return {"batch_form",
            fmt::format(
                "The batches are not of one form: {} is missing in one run, or has another dtype "
                "or number of rows.",
                evidence_.difference.tensor),
            "Use the same dataset, transform and collate_fn in both runs.",
            false,
            {"loader", "script.", "git.", "command"}};
  }

  // The first of these settings in which the loaders differ.
  std::optional<FactPair> first_setting(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      if (std::optional<FactPair> fact = setting(name)) return fact;
    }
    return {};
  }

  Cause order() const {
    std::vector<Cause> causes;
    if (const auto fact = first_setting({"dataset_size", "class", "sampler", "shuffle", "seed"})) {
      causes.push_back(
          {"order",
           fmt::format("The sample order differs, because the loader's {}.", describe(*fact)),
           fmt::format("Give both runs' loaders the same {}.", fact->key),
           false,
           {"loader"}});
    }
    if (evidence_.resumed && !evidence_.may_draw_order) causes.push_back(lost_position());
    if (!evidence_.generators_in_use.empty() && !has_stokers_loader()) {
      Cause& cause = causes.emplace_back(generator_cause(evidence_));
      if (causes.size() == 1) cause.text = "The sample order differs. " + cause.text;
    } else if (!evidence_.resumed) {
      causes.push_back(unseeded_sampler());
    }
    if (evidence_.resumed && evidence_.may_draw_order) causes.push_back(lost_position());
    return first_of(std::move(causes));
  }

  Cause lost_position() const {
    Cause cause{"order",
                "The sample order differs in the first resumed step: the loader's position or its "
                "sampler's epoch was not restored.",
                "Use stoker.DataLoader, and save and restore its state_dict(). With a "
                "DistributedSampler, call set_epoch(epoch).",
                false,
                {"loader", "command"}};
    if (evidence_.facts_a.contains("framework.transformers")) {
      cause.fix += " Under transformers' Trainer, leave ignore_data_skip=False.";
    }
    return cause;
  }

  Cause unseeded_sampler() const {
    Cause cause{"order",
                "",
                "",
                false,
                {"loader", "torch.seed", "env.STOKER_SEED", "env.PL_", "python.hash"}};
    cause.text = "The sample order differs: the sampler draws from a generator that is not seeded";
    if (!evidence_.generators.empty())
      cause.text +=
          fmt::format(" (the state of {} differs)", fmt::join(evidence_.generators, " and "));
    cause.text +=
        hash_seeds_differ() ? ", or follows a set, whose order depends on the hash seed." : ".";
    cause.fix = fmt::format(
        "Use stoker.DataLoader(shuffle=True, seed=...), or {}seed the sampler's own generator.{}",
        are_seeded(evidence_) ? "" : "start with `stoker run --deterministic` and ",
        hash_seed_fix(evidence_.facts_a, evidence_.facts_b));
    return cause;
  }

  Cause samples(const Rows& rows) const {
    std::vector<std::string> names;
    names.reserve(rows.differing.size());
    for (const size_t row : rows.differing) {
      names.push_back(row < a_.indices.size() ? fmt::format("sample {}", a_.indices[row])
                                              : fmt::format("row {}", row));
    }
    return {"sample",
            fmt::format("The {} of {} differs, and the batch's {} other samples are equal.",
                        rows.inputs_differ ? "content" : "label", fmt::join(names, ", "),
                        rows.count - names.size()),
            fmt::format(
                "Compare the file or record behind {} of the dataset, and give both runs the same "
                "data. If it is unchanged, seed the augmentation that rarely applies.",
                names.front()),
            true,
            {"loader"}};
  }

  Cause labels() const {
    std::vector<Cause> causes;
    if (hash_seeds_differ()) {
      causes.push_back(
          {"labels",
           "Only the labels differ, and so does Python's hash seed: the classes were numbered in "
           "the order of a set.",
           "Number the classes from sorted(set(names)), or set PYTHONHASHSEED before Python "
           "starts, "
           "as `stoker run --deterministic` does. Setting it in the script comes too late.",
           false,
           {"python.hash", "env.PYTHONHASHSEED"}});
    }
    causes.push_back(
        {"labels",
         "Only the labels differ: the classes were numbered in another order, as from an unsorted "
         "os.listdir(), or the annotations have changed.",
         "Number the classes in sorted order, and give both runs the same annotations.",
         false,
         {"loader"}});
    return first_of(std::move(causes));
  }

  Cause content(const Rows& rows, bool indexed) const {
    std::vector<Cause> causes;
    if (const auto workers = setting("num_workers"); workers && !has_stokers_loader()) {
      causes.push_back(
          {"workers",
           fmt::format("The loader's {}, and each worker has its own generators and its own share "
                       "of the batches.",
                       describe(*workers)),
           fmt::format("Use num_workers={} in both runs, or stoker.DataLoader, whose batches do "
                       "not depend on the workers.",
                       workers->a),
           false,
           {"loader"}});
    }
    if (evidence_.resumed && indexed && draws_from_the_globals()) {
      causes.push_back(
          {"rng",
           "The same samples were augmented with other random numbers after the resume: the RNG "
           "state at the fetch was not the full run's. A checkpoint holds no worker's "
           "generators, and transformers' Trainer restores the others only after that fetch.",
           "Use stoker.DataLoader(seed=...), whose augmentations depend only on the seed, the "
           "epoch and the place in it. Under a Trainer, return it from get_train_dataloader() "
           "through self.accelerator.prepare(). In a loop of your own, save its state_dict() and "
           "stoker.rng_state(), and call stoker.set_rng_state(state) before the first fetch."});
    } else if (!evidence_.generators_in_use.empty()) {
      causes.push_back(generator_cause(evidence_));
    }
    if (evidence_.resumed && !indexed) {
      causes.insert(evidence_.may_draw_order ? causes.end() : causes.begin(), lost_position());
    }
    if (const auto fact = first_setting({"dataset", "dataset_size", "class", "seed"})) {
      causes.push_back({"data",
                        fmt::format("The loader's {}.", describe(*fact)),
                        fmt::format("Give both runs' loaders the same {}.", fact->key),
                        false,
                        {"loader"}});
    }
    if (const auto library = first_differing(evidence_, "library.")) {
      causes.push_back({"data",
                        fmt::format("A library has another version: {}.", describe(*library)),
                        "Install the same versions for both runs.",
                        false,
                        {"library.", "loader"}});
    }
    causes.push_back(rows.labels_differ ? other_samples() : own_generator());
    causes.push_back(
        {"data",
         "The data or its transforms have changed, or were drawn before the seeds were set.",
         "Give both runs the same data and transforms, and seed first."});
    causes.front().text = fmt::format(
        "{}. {}", indexed ? "The same samples have other content" : "The batches' content differs",
        causes.front().text);
    return first_of(std::move(causes));
  }

  Cause other_samples() const {
    return {"data",
            "Inputs and labels both differ, as if the dataset lists or splits its files in another "
            "order: by an unsorted os.listdir() or glob, a set, or an unseeded split or shuffle.",
            are_seeded(evidence_) && !hash_seeds_differ()
                ? "Sort the list of files, and seed any split or shuffle that has a generator of "
                  "its own."
                : "Sort the list of files, seed any split or shuffle, and start with `stoker run "
                  "--deterministic`.",
            false,
            {"loader", "python.hash", "env.PYTHONHASHSEED"}};
  }

  Cause own_generator() const {
    return {
        "generator",
        fmt::format(
            "An augmentation draws from a generator outside the global seeds, such as an "
            "unseeded numpy.random.default_rng(), random.Random() or albumentations' Compose.{}",
            setting("dataset_path") ? " Or the data differs: it comes from another folder." : ""),
        "Give that generator a seed, as in numpy.random.default_rng(0), or draw from the global "
        "ones: numpy.random.seed() and torch.manual_seed() do not reach it.",
        false,
        {"loader"}};
  }

  const Evidence& evidence_;
  const Batch& a_;
  const Batch& b_;
};

}  // namespace

Cause batch_cause(const Evidence& evidence) { return Judge(evidence).cause(); }

}  // namespace stoker::ledger

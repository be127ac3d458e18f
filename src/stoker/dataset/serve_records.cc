#include "stoker/dataset/serve_records.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/record/label_column.h"
#include "stoker/dataset/record/record_store.h"
#include "stoker/os/pages.h"
#include "stoker/storage/read_allowance.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using ChosenShards = std::vector<ChosenShard>;
using LabelKind = FoundLabels::Kind;
using Use = FieldChoice::Use;

constexpr int kLabelReaders = 32;

void report_problem(const OpenOptions& options, const std::string& problem) {
  if (!options.on_problem) throw DataError(problem);
  options.on_problem(problem);
}

// Stray texts among numbers are mistakes. Numbers among texts are texts, like the caption "1984".
LabelKind kind_of_all(const ChosenShards& shards) {
  LabelKind kind = LabelKind::kNone;
  uint64_t numbers = 0;
  uint64_t texts = 0;
  for (const ChosenShard& shard : shards) {
    const FoundLabels& found = shard.samples.labels;
    kind = std::max(kind, found.kind);
    numbers += found.numbers ? found.numbers->size() : 0;
    texts += found.texts;
  }
  return texts > 0 && texts >= numbers ? LabelKind::kOther : kind;
}

void report_unlabelled(const ChosenShards& shards, const OpenOptions& options) {
  for (const ChosenShard& shard : shards) {
    // A tar's labels may lie past its cut.
    if (shard.samples.labels.kind >= LabelKind::kPlain || shard.is_faulty) continue;
    if (shard.rows == shard.samples.skipped.size()) continue;
    report_problem(options, fmt::format("{} has no labels, but other tars have.\nLeave it out, or "
                                        "do without labels: label_field=None (--no-labels).",
                                        printable(shard.path)));
  }
}

// Nothing if they differ in shape or type.
std::optional<Labels> joined_numbers(const ChosenShards& shards, const OpenOptions& options) {
  LabelColumn column;
  for (const ChosenShard& shard : shards) {
    const FoundLabels& found = shard.samples.labels;
    if (found.numbers && !column.add(*found.numbers)) return std::nullopt;
  }
  for (const ChosenShard& shard : shards) {
    const NameTable& doubts = shard.samples.labels.doubts;
    for (uint64_t i = 0; i < doubts.size(); ++i) report_problem(options, std::string(doubts[i]));
  }
  return column.finish();
}

std::optional<FieldRanks> wanted_among(const Fields& fields, const OpenOptions& options,
                                       const std::string& path) {
  if (!options.wanted_fields) return std::nullopt;
  for (const std::string& name : *options.wanted_fields) {
    if (FieldRanks(fields, name).has_any()) continue;
    throw UsageError(fmt::format("No sample in {} has a field \"{}\". Choose among: {}.",
                                 printable(path), printable(name), list_of_fields(fields)));
  }
  return FieldRanks(fields, joined(*options.wanted_fields, ";"));
}

// As ImageFolder would see the tars unpacked, from the deepest folder that holds all their images.
// Leaves the classes empty unless every image is in a subfolder of that.
void label_by_folder(OpenedImages& images, const std::optional<std::vector<std::string>>& given) {
  const SampleStore& store = *images.store;
  std::string root = store.relative_path(0);
  for (uint64_t i = 0; i < store.size(); ++i) {
    const std::string name = store.relative_path(i);
    root.erase(std::ranges::mismatch(root, name).in1, root.end());
  }
  root.resize(root.rfind('/') + 1);
  const auto folder_of = [&](uint64_t index) {
    const std::string name = store.relative_path(index).substr(root.size());
    return name.substr(0, name.find('/') == std::string::npos ? 0 : name.find('/'));
  };
  std::map<std::string, int64_t> classes;
  for (uint64_t i = 0; i < store.size(); ++i) classes.try_emplace(folder_of(i));
  if (classes.contains("")) return;
  std::vector<std::string> folders;
  folders.reserve(classes.size());
  for (const auto& [name, label] : classes) folders.push_back(name);
  images.classes = given.value_or(folders);
  const std::vector<size_t> matches = match_classes(folders, images.classes, images.paths[0]);
  for (size_t i = 0; i < folders.size(); ++i) {
    classes[folders[i]] = static_cast<int64_t>(matches[i]);
  }
  std::vector<int64_t> labels(store.size());
  for (uint64_t i = 0; i < store.size(); ++i) labels[i] = classes[folder_of(i)];
  images.labels = Labels::of_classes(labels);
}

void note_bare_images(OpenedImages& images, const OpenOptions& options) {
  const bool are_tars = images.kind == DatasetKind::kTars;
  if (are_tars) label_by_folder(images, options.classes);
  if (!are_tars && images.choice.use == Use::kWhole) return;
  const std::string start =
      fmt::format("{} only images, from {} on", are_tars ? "The tars hold" : "The dataset holds",
                  images.store->name(0));
  images.warnings.push_back(
      images.classes.empty()
          ? start + ", so every label is -1. If that is meant, pass label_field=None (--no-labels)."
          : fmt::format("{}, so their {} folders are the classes, as in ImageFolder.", start,
                        images.classes.size()));
}

void warn_of_left_out(const ChosenShards& shards, OpenedImages& images) {
  std::string first;
  std::map<std::string_view, uint64_t> by_extension;
  for (const ChosenShard& shard : shards) {
    for (uint64_t i = 0; i < shard.samples.left_out.size(); ++i) {
      const std::string_view name = shard.samples.left_out[i];
      if (first.empty()) first = fmt::format("{} in {}", name, shard.path);
      const std::string_view base = name.substr(name.rfind('/') + 1);
      ++by_extension[base.substr(std::min(base.rfind('.'), base.size()))];
    }
  }
  if (first.empty()) return;
  std::string counts;
  for (const auto& [extension, members] : by_extension) {
    if (counts.size() > 200) break;
    counts += fmt::format("{}{} {}", counts.empty() ? "" : ", ", members,
                          extension.empty() ? "without an extension" : extension);
  }
  images.warnings.push_back(printable(
      fmt::format("{} that belong to no image are left out ({}). The first is {}.",
                  images.kind == DatasetKind::kFolder ? "Files" : "Members", counts, first)));
}

void take_given_classes(const std::vector<std::string>& classes, bool is_checked,
                        OpenedImages& images) {
  images.classes = classes;
  if (!is_checked || labels_fit_classes(images.labels, classes.size())) return;
  throw UsageError(
      fmt::format("With {} given classes, each label in {} must be a whole number from 0 to {}. "
                  "Name every class, or leave out the classes.",
                  classes.size(), printable(images.paths[0]), classes.size() - 1));
}

}  // namespace

void serve_records(std::shared_ptr<const RecordTable> table, const ChosenShards& shards,
                   const OpenOptions& options, OpenedImages& images) {
  const Fields& fields = table->fields();
  const FieldChoice& choice = images.choice;
  std::vector<uint64_t> skipped;
  uint64_t rows = 0;
  for (const ChosenShard& shard : shards) {
    for (const uint64_t row : shard.samples.skipped) skipped.push_back(rows + row);
    rows += shard.rows;
  }
  const uint64_t samples = rows - skipped.size();

  const LabelKind kind = kind_of_all(shards);
  if (kind >= LabelKind::kPlain) report_unlabelled(shards, options);
  std::optional<Labels> numbers;
  if (kind == LabelKind::kPlain) numbers = joined_numbers(shards, options);
  images.has_label_table = choice.use != Use::kRecords && (numbers || kind == LabelKind::kNone);
  // A gap spoils them all: stand-ins as long as one stray array could take all memory.
  const bool has_all_numbers = numbers && numbers->size() == samples;
  images.labels = has_all_numbers ? *numbers : no_labels(samples);

  const FieldRanks label = FieldRanks::for_label(fields, choice);
  RecordStore::Selection selection = {.fields = wanted_among(fields, options, images.paths[0])};
  if (choice.use == Use::kImages) selection.image = FieldRanks::for_image(fields, choice);
  if (choice.use == Use::kImages && !images.has_label_table) selection.label = label;
  for (uint32_t field = 0; field < fields.size() && images.classes.empty(); ++field) {
    if (label.has(field)) images.classes = fields[field].classes;
  }
  images.store = std::make_shared<const RecordStore>(std::move(table), std::move(selection),
                                                     std::move(skipped));
  warn_of_left_out(shards, images);

  const bool is_faulty = std::ranges::any_of(shards, &ChosenShard::is_faulty);
  if (samples == 0) {
    if (is_faulty) return;
    throw UsageError(fmt::format("There are no {} in {}{}. Check the path.",
                                 choice.use == Use::kRecords ? "samples" : "images",
                                 printable(images.paths[0]),
                                 images.paths.size() > 1 ? " or the other shards" : ""));
  }
  if (kind == LabelKind::kNone) {
    if (choice.has_labels && choice.use != Use::kRecords) note_bare_images(images, options);
  } else if (options.classes) {
    take_given_classes(*options.classes, has_all_numbers && !is_faulty, images);
  }
}

ChosenShard choose_in_table(const RecordTable& table, const FieldChoice& choice,
                            const std::string& kind, const OpenOptions& options,
                            const OpenedImages& images) {
  const auto label = [&](uint64_t row, const Member& member) {
    Bytes bytes;
    table.read(row, member, bytes);
    const ByteView content = table.content(row, member, bytes.view()).bytes;
    return read_label(table.fields()[member.field], choice.json_key(), content.size(),
                      [&] { return content; });
  };
  std::vector<std::string> problems;
  const SampleSource source = {.place = printable(images.paths[0]),
                               .kind = kind,
                               .label = label,
                               .readers = affordable_threads(kLabelReaders),
                               .keys_are_inferred = images.kind == DatasetKind::kFolder,
                               .poll = [&] { options.poll(); }};
  ChosenSamples samples = choose_samples(table, choice, source, problems);
  for (const std::string& problem : problems) report_problem(options, problem);
  return {images.paths[0], table.size(), std::move(samples), !problems.empty()};
}

Labels no_labels(uint64_t count) {
  Bytes rows(count * sizeof(int64_t));
  prefer_huge_pages(rows.data(), rows.size());
  std::ranges::fill(rows.span(), 0xff);
  return {DType::kInt64, {}, std::move(rows)};
}

}  // namespace stoker

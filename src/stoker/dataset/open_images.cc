#include "stoker/dataset/open_images.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/open_shards.h"
#include "stoker/dataset/pack/named_shards.h"
#include "stoker/dataset/pack/pack_reader.h"
#include "stoker/dataset/record/folder_records.h"
#include "stoker/dataset/record/image_records.h"
#include "stoker/dataset/serve_records.h"
#include "stoker/dataset/shard/table_cells.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/path.h"
#include "stoker/storage/path_pattern.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Strings = std::vector<std::string>;

bool wants_records(const OpenOptions& options) {
  return options.fields.use == FieldChoice::Use::kRecords;
}

bool table_keeps_types(const Pack& pack, const FieldChoice& choice) {
  const Fields& fields = pack.table->fields();
  const FieldRanks label(fields, choice.label_fields());
  for (uint32_t field = 0; field < fields.size(); ++field) {
    if (label.has(field) && !keep_their_type(pack.labels, fields[field], choice.json_key())) {
      return false;
    }
  }
  return true;
}

// The pack's table of labels stands for the field that the pack was made with.
void serve_fields_of(const Pack& pack, const OpenOptions& options, OpenedImages& images) {
  FieldChoice& choice = images.choice;
  const bool takes_own_labels =
      choice.has_labels && (choice.label.empty() || choice.label == pack.label_field);
  if (choice.image.empty()) choice.image = pack.image_field;
  if (takes_own_labels) choice.label = pack.label_field;
  if (!takes_own_labels) images.classes.clear();
  // Labels that were no numbers in the pack's source do not become any.
  choice.keeps_label_types |= takes_own_labels && !pack.has_label_table && !choice.label.empty();

  const bool takes_table = takes_own_labels && pack.has_label_table &&
                           (!choice.keeps_label_types || table_keeps_types(pack, choice));
  FieldChoice scanned = choice;
  scanned.has_labels = choice.has_labels && !takes_table;
  ChosenShard all = choose_in_table(*pack.table, scanned, "pack", options, images);
  if (takes_table) {
    std::vector<uint64_t> rows;
    const std::vector<uint64_t>& skipped = all.samples.skipped;
    for (uint64_t row = 0; !skipped.empty() && row < all.rows; ++row) {
      if (!std::ranges::binary_search(skipped, row)) rows.push_back(row);
    }
    const Labels& own = pack.labels;
    all.samples.labels = {
        FoundLabels::Kind::kPlain,
        skipped.empty() ? own : Labels(own.dtype(), own.shape(), own.gather(rows))};
  }
  serve_records(pack.table, {std::move(all)}, options, images);
}

OpenedImages of_pack(const std::string& path, const OpenOptions& options, FileSystem& files) {
  const Pack pack = open_pack(path, files, /*needs_all_shards=*/!options.on_problem);
  if (options.classes && *options.classes != pack.classes) {
    throw UsageError(fmt::format(
        "{} is a pack, whose classes are fixed, and they differ from the given ones. Leave out "
        "the classes, or pack the source anew with them.",
        printable(path)));
  }
  OpenedImages images = {DatasetKind::kPack, {pack.path}, pack.store,     pack.labels,
                         pack.classes,       {},          pack.shrunk_to, options.fields};
  if (wants_records(options)) {
    const auto table = pack.store ? records_of_images(pack.store, pack.labels) : pack.table;
    serve_records(table, {{pack.path, table->size(), {}}}, options, images);
  } else if (!pack.store) {
    serve_fields_of(pack, options, images);
  }
  return images;
}

// A dataset from Hugging Face's hub has its tables in subfolders, beside a README and its pictures.
void refuse_nested_shards(const std::string& root, const FolderRecords& found) {
  const auto check = [&](std::string_view path) {
    const size_t slash = path.rfind('/');
    if (slash == std::string_view::npos || !(is_named_as_table(path) || is_named_as_tar(path))) {
      return;
    }
    throw UsageError(
        fmt::format("{} has shards in its subfolders. Name their folder or a pattern, such as {}.",
                    printable(root), pasteable(join_path(root, path.substr(0, slash)))));
  };
  for (uint64_t i = 0; i < found.left_out.size(); ++i) check(found.left_out[i]);
  const RecordTable& table = *found.table;
  if (FieldRanks::for_any_image(table.fields()).has_any()) return;
  Members members;
  for (uint64_t row = 0; row < table.size(); ++row) {
    table.members(row, members);
    for (const Member& member : members) check(table.path(row, member));
  }
}

OpenedImages of_records(const std::string& path, const FolderRecords& found,
                        const OpenOptions& options) {
  refuse_nested_shards(path, found);
  OpenedImages images = {DatasetKind::kFolder, {path}, nullptr, no_labels(0)};
  images.choice = options.fields;
  ChosenShard all = choose_in_table(*found.table, images.choice, "folder", options, images);
  for (uint64_t i = 0; i < found.left_out.size(); ++i) all.samples.left_out.add(found.left_out[i]);
  serve_records(found.table, {std::move(all)}, options, images);
  return images;
}

OpenedImages of_folder(const std::string& path, const OpenOptions& options, FileSystem& files) {
  constexpr std::string_view kTakeAll =
      "To take the images at any depth, with the files of their stems as fields, name a field, as "
      "in --label-field txt.";
  ImageFolder folder = list_image_folder(
      path, {.classes = options.classes, .cache = chosen_cache(options.cache)}, files);
  if (folder.images_in_root > folder.store->size()) {
    throw UsageError(
        fmt::format("{} holds {} images itself and only {} in subfolders, so it is neither flat "
                    "nor a folder of "
                    "classes. {}",
                    printable(path), folder.images_in_root, folder.store->size(), kTakeAll));
  }
  // Fewer are strays, and not a caption or a box for each image.
  if (2 * folder.other_files > folder.store->size()) folder.warnings.emplace_back(kTakeAll);
  return {DatasetKind::kFolder,      {path}, folder.store, folder.labels, std::move(folder.classes),
          std::move(folder.warnings)};
}

// A folder of classes, or else one whose files of one stem are a sample: it is flat, or the user
// has named a field.
OpenedImages of_classes_or_flat(const std::string& path, const FolderSurvey& found,
                                const OpenOptions& options, FileSystem& files) {
  const auto list = [&] { return list_records(path, files, [&] { options.poll(); }); };
  const FieldChoice& choice = options.fields;
  const bool names_field =
      !choice.image.empty() || (!choice.label.empty() && choice.label != "cls");
  if (names_field || (found.has_images && !found.has_subfolders)) {
    return of_records(path, list(), options);
  }
  try {
    if (options.takes_folders) return of_folder(path, options, files);
    throw UsageError(fmt::format(
        "{} is not a pack, and holds no tars or tables. Read a folder of classes with ImageFolder, "
        "or make a pack of it with `stoker pack`.",
        printable(path)));
  } catch (const UsageError&) {
    const FolderRecords records = list();
    refuse_nested_shards(path, records);
    if (!records.is_flat) throw;
    return of_records(path, records, options);
  }
}

// Opens the folder as a pack or by its loose files. Nothing if its shards are what is meant.
std::optional<OpenedImages> open_whole(const std::string& path, const FolderSurvey& found,
                                       const OpenOptions& options, FileSystem& files) {
  std::optional<OpenedImages> beside_shards;
  const DatasetKind kind = found.kind([&] {
    if (wants_records(options) && found.tars.empty()) {
      const FolderRecords records = list_records(path, files, [&] { options.poll(); });
      if (!FieldRanks::for_any_image(records.table->fields()).has_any()) return false;
      beside_shards = of_records(path, records, options);
      return true;
    }
    if (!options.takes_folders) return false;
    try {
      beside_shards = of_folder(path, options, files);
    } catch (const UsageError&) {
      return false;
    }
    if (!found.tars.empty()) {
      beside_shards->warnings.push_back(fmt::format(
          "{} holds both folders of images and tars. The tars are left out; to read them instead, "
          "name them: {}.",
          printable(path), pasteable(join_path(path, "*.tar"))));
    }
    return true;
  });
  if (kind == DatasetKind::kPack) return of_pack(path, options, files);
  if (kind != DatasetKind::kFolder || beside_shards) return beside_shards;
  if (!wants_records(options)) return of_classes_or_flat(path, found, options, files);
  return of_records(path, list_records(path, files, [&] { options.poll(); }), options);
}

void add_shards_of(const std::string& folder, const FolderSurvey& found, Strings& shards) {
  if (found.is_pack) {
    throw UsageError(fmt::format(
        "{} is a pack, which is opened alone. Join several datasets with torch's ConcatDataset.",
        printable(folder)));
  }
  const Strings& own = found.shards();
  if (own.empty()) {
    throw UsageError(fmt::format(
        "{} holds no tars or tables, and a folder of loose files is opened alone. Join several "
        "datasets with torch's ConcatDataset.",
        printable(folder)));
  }
  shards.insert(shards.end(), own.begin(), own.end());
}

}  // namespace

OpenedImages open_images(const Strings& paths, const OpenOptions& options, FileSystem& files) {
  Strings expanded;
  for (const std::string& path : paths) {
    for (std::string& match : paths_named_by(files, path)) expanded.push_back(std::move(match));
  }
  if (expanded.empty()) throw UsageError("The list of shards is empty. Name at least one.");
  if (expanded.size() == 1 && is_unlisted_pack(files, expanded[0])) {
    return of_pack(expanded[0], options, files);
  }

  Strings shards;
  for (std::string& path : expanded) {
    // Thousands of shards are better looked at in parallel, when they are indexed.
    const bool is_file =
        (expanded.size() > 1 && (is_named_as_tar(path) || is_named_as_table(path))) ||
        files.status(path).kind != FileKind::kFolder;
    if (is_file) {
      shards.push_back(std::move(path));
      continue;
    }
    const FolderSurvey found(files, path, files.list(path));
    if (expanded.size() == 1) {
      if (auto images = open_whole(path, found, options, files)) return std::move(*images);
    }
    add_shards_of(path, found, shards);
  }
  if (const auto pack = pack_of_shards(shards, files)) return of_pack(*pack, options, files);
  return open_shards(shards, options, files);
}

}  // namespace stoker

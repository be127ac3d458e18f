#include "stoker/dataset/open_tars.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/pack/named_shards.h"
#include "stoker/dataset/store/index_limit.h"
#include "stoker/dataset/tar/label_column.h"
#include "stoker/dataset/tar/tar_indexer.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/jobs.h"
#include "stoker/storage/out_of_resources.h"
#include "stoker/storage/read_allowance.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Strings = std::vector<std::string>;
using Tars = std::vector<IndexedTar>;

// The indexing threads mostly wait for storage, so there are more of them than CPUs.
constexpr int kIndexingThreads = 32;
// Its claim, and then the tar or the kept index with its lock.
constexpr int kFilesWhileIndexing = 3;

struct Indexing {
  TarIndexer indexer;
  Strings paths;
  bool lists_problems;
  std::vector<TarIndexer::Result> results = std::vector<TarIndexer::Result>(paths.size());
  std::atomic<uint64_t> bytes = 0;

  void index(uint64_t number, TarIndexer::IfBusy if_busy, const std::atomic<bool>& cancelled) {
    TarIndexer::Result& result = results[number];
    try {
      result = indexer.index(paths[number], if_busy, cancelled);
    } catch (const IoError& error) {
      if (!lists_problems || paths.size() == 1 || is_out_of_resources(error)) throw;
      result.is_done = true;
      result.problems = {error.what()};
    }
    if (!lists_problems && !result.problems.empty()) throw DataError(result.problems.front());
    const TarIndex& found = result.tar.index;
    check_index_size(paths[number],
                     bytes += found.entries.size() * sizeof(TarEntry) + found.names.blob().size());
  }
};

// Processes that start together share the work: at first each passes over what another is indexing.
// Adds the paths of tars with problems to `faulty`.
Tars index_tars(const Strings& paths, const OpenOptions& options, FileSystem& files,
                std::set<std::string>& faulty) {
  const std::shared_ptr<Indexing> indexing(
      new Indexing{TarIndexer(files, options.cache, options.fields, options.takes_gzip), paths,
                   options.on_problem != nullptr});
  const int threads = affordable_threads(
      paths[0].ends_with("gz") ? std::min(kIndexingThreads, 2 * process_cpus()) : kIndexingThreads,
      kFilesWhileIndexing);
  for (const auto if_busy : {TarIndexer::IfBusy::kSkip, TarIndexer::IfBusy::kWait}) {
    std::vector<uint64_t> pending;
    for (uint64_t i = 0; i < paths.size(); ++i) {
      if (!indexing->results[i].is_done) pending.push_back(i);
    }
    run_jobs(
        pending.size(), threads,
        [indexing, pending, if_busy](uint64_t job, const std::atomic<bool>& cancelled) {
          indexing->index(pending[job], if_busy, cancelled);
        },
        [&](uint64_t done) {
          if (options.on_progress) {
            options.on_progress(paths.size() - pending.size() + done, paths.size());
          }
        });
  }
  Tars tars;
  for (TarIndexer::Result& result : indexing->results) {
    for (const std::string& problem : result.problems) options.on_problem(problem);
    if (!result.problems.empty()) faulty.insert(result.tar.path);
    tars.push_back(std::move(result.tar));
  }
  return tars;
}

// -1 for each image.
Labels no_labels(const Tars& tars) {
  uint64_t count = 0;
  for (const IndexedTar& tar : tars) count += tar.index.entries.size();
  Bytes rows(count * sizeof(int64_t));
  std::ranges::fill(rows.span(), 0xff);
  return {DType::kInt64, {}, std::move(rows)};
}

// A gap spoils them all: stand-ins as long as one stray array could take all memory.
Labels join_labels(const Tars& tars, const std::set<std::string>& faulty,
                   const OpenOptions& options) {
  LabelColumn column;
  uint64_t count = 0;
  for (const IndexedTar& tar : tars) {
    if (tar.index.entries.empty()) continue;
    count += tar.index.entries.size();
    try {
      if (!tar.index.labels) throw DataError("has no labels, but other tars have");
      column.add(*tar.index.labels);
    } catch (const DataError& error) {
      const std::string problem =
          fmt::format("{} {}.\nLeave it out, or do without labels: label_field=None (--no-labels).",
                      printable(tar.path), error.what());
      if (!options.on_problem) throw DataError(problem);
      // A tar's labels may lie past its cut.
      if (tar.index.labels || !faulty.contains(tar.path)) options.on_problem(problem);
    }
  }
  const Labels labels = column.finish();
  return labels.size() == count ? labels : no_labels(tars);
}

// As ImageFolder would see the tars unpacked, from the deepest folder that holds all their images.
// Leaves the classes empty unless every image is in a subfolder of that.
void label_by_folder(OpenedImages& images, const std::optional<Strings>& given) {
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
  Strings folders;
  for (const auto& [name, label] : classes) folders.push_back(name);
  images.classes = given.value_or(folders);
  const std::vector<size_t> matches = match_classes(folders, images.classes, images.paths[0]);
  for (size_t i = 0; i < folders.size(); ++i)
    classes[folders[i]] = static_cast<int64_t>(matches[i]);
  std::vector<int64_t> labels(store.size());
  for (uint64_t i = 0; i < store.size(); ++i) labels[i] = classes[folder_of(i)];
  images.labels = Labels::of_classes(labels);
}

std::string warning_on_no_labels(const OpenedImages& images) {
  const std::string start =
      fmt::format("The tars hold only images, from {} on", images.store->name(0));
  if (images.classes.empty()) {
    return start + ", so every label is -1. If that is meant, pass label_field=None (--no-labels).";
  }
  return fmt::format("{}, so their {} folders are the classes, as in ImageFolder.", start,
                     images.classes.size());
}

Strings warnings_on_left_out(const Tars& tars) {
  uint64_t count = 0;
  std::string first;
  std::map<std::string_view, uint64_t> by_extension;
  for (const IndexedTar& tar : tars) {
    for (uint64_t i = 0; i < tar.index.left_out.size(); ++i) {
      const std::string_view name = tar.index.left_out[i];
      if (count++ == 0) first = fmt::format("{} in {}", name, tar.path);
      const std::string_view base = name.substr(name.rfind('/') + 1);
      ++by_extension[base.substr(std::min(base.rfind('.'), base.size()))];
    }
  }
  if (count == 0) return {};
  std::string counts;
  for (const auto& [extension, members] : by_extension) {
    if (counts.size() > 200) break;
    counts += fmt::format("{}{} {}", counts.empty() ? "" : ", ", members,
                          extension.empty() ? "without an extension" : extension);
  }
  return {printable(fmt::format(
      "Members that belong to no image are left out ({}). The first is {}.", counts, first))};
}

}  // namespace

OpenedImages open_tars(const Strings& paths, const OpenOptions& options, FileSystem& files) {
  std::set<std::string> faulty;
  Tars tars = index_tars(paths, options, files, faulty);
  if (options.fields.image.empty()) refuse_shards_without_manifest(tars, files);
  const bool has_labels =
      std::ranges::any_of(tars, [](const IndexedTar& tar) { return tar.index.labels.has_value(); });
  OpenedImages images{DatasetKind::kTars, paths, nullptr,
                      has_labels ? join_labels(tars, faulty, options) : no_labels(tars)};
  images.warnings = warnings_on_left_out(tars);
  for (IndexedTar& tar : tars) {
    tar.index.labels.reset();
    tar.index.left_out = {};
  }
  images.store = make_tar_store(std::move(tars), options.fields, files);

  if (images.store->size() == 0) {
    if (!faulty.empty()) return images;
    throw UsageError(fmt::format("There are no images in {}{}. Check the path.",
                                 printable(paths[0]),
                                 paths.size() > 1 ? " or the other tars" : ""));
  }
  if (!has_labels && options.fields.has_labels) {
    label_by_folder(images, options.classes);
    images.warnings.push_back(warning_on_no_labels(images));
  }
  if (has_labels && options.classes) {
    images.classes = *options.classes;
    if (faulty.empty() && !labels_fit_classes(images.labels, images.classes.size())) {
      throw UsageError(fmt::format(
          "With {} given classes, each label in the tars must be a whole number from 0 to {}. Name "
          "every class, or leave out the classes.",
          images.classes.size(), images.classes.size() - 1));
    }
  }
  return images;
}

}  // namespace stoker

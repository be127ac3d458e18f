#include "stoker/dataset/open_shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "stoker/dataset/pack/named_shards.h"
#include "stoker/dataset/serve_records.h"
#include "stoker/dataset/shard/shard_indexer.h"
#include "stoker/dataset/store/index_limit.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/jobs.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/out_of_resources.h"
#include "stoker/storage/read_allowance.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Strings = std::vector<std::string>;
using Results = std::vector<ShardIndexer::Result>;

// The indexing threads mostly wait for storage, so there are more of them than CPUs.
constexpr int kIndexingThreads = 32;
// Each thread has a Python process, which holds a group of rows.
constexpr int kMostTableThreads = 8;
// Its claim, and then the shard or the kept index with its lock, or a table's cells and helper.
constexpr int kFilesWhileIndexing = 4;
// Users should hear of so large a copy.
constexpr uint64_t kNoteworthyCopy = uint64_t{256} << 20;

struct Indexing {
  ShardIndexer indexer;
  Strings paths;
  bool lists_problems;
  Results results = Results(paths.size());
  std::atomic<uint64_t> bytes = 0;

  void index(uint64_t number, ShardIndexer::IfBusy if_busy, const std::atomic<bool>& cancelled) {
    ShardIndexer::Result& result = results[number];
    try {
      result = indexer.index(paths[number], if_busy, cancelled);
    } catch (const IoError& error) {
      if (!lists_problems || paths.size() == 1 || is_out_of_resources(error)) throw;
      result.is_done = true;
      result.problems = {error.what()};
    }
    if (!lists_problems && !result.problems.empty()) throw DataError(result.problems.front());
    const MemberList& found = result.shard.index.members;
    check_index_size(paths[number],
                     bytes += raw_rows(found.listed).size() + found.keys.blob().size());
  }
};

int threads_to_index(const std::string& path) {
  const int busy = 2 * process_cpus();
  const int wanted = is_named_as_table(path) ? std::min(kMostTableThreads, busy)
                     : path.ends_with("gz")  ? std::min(kIndexingThreads, busy)
                                             : kIndexingThreads;
  return affordable_threads(wanted, kFilesWhileIndexing);
}

// Processes that start together share the work: at first each passes over what another is indexing.
Results index_shards(const Strings& paths, const OpenOptions& options, FileSystem& files) {
  const std::shared_ptr<Indexing> indexing(
      new Indexing{ShardIndexer(files, options.cache, options.fields, options.takes_gzip), paths,
                   options.on_problem != nullptr});
  for (const auto if_busy : {ShardIndexer::IfBusy::kSkip, ShardIndexer::IfBusy::kWait}) {
    std::vector<uint64_t> pending;
    for (uint64_t i = 0; i < paths.size(); ++i) {
      if (!indexing->results[i].is_done) pending.push_back(i);
    }
    run_jobs(
        pending.size(), threads_to_index(paths[0]),
        [indexing, pending, if_busy](uint64_t job, const std::atomic<bool>& cancelled) {
          indexing->index(pending[job], if_busy, cancelled);
        },
        [&](uint64_t done) {
          if (options.on_progress) {
            options.on_progress(paths.size() - pending.size() + done, paths.size());
          }
        });
  }
  return std::move(indexing->results);
}

// Only when the tables have just been indexed.
void warn_of_copies(const Results& results, OpenedImages& images) {
  uint64_t copied = 0;
  std::string_view cells;
  for (const ShardIndexer::Result& result : results) {
    if (result.was_kept || result.shard.cells.empty()) continue;
    cells = result.shard.cells;
    for (const ListedMember& member : result.shard.index.members.listed) {
      if (member.place != static_cast<uint64_t>(MemberPlace::kShard)) copied += member.size;
    }
  }
  if (copied < kNoteworthyCopy) return;
  images.warnings.push_back(fmt::format(
      "{} of the tables are compressed or small values, which cannot be read in place, so {} keeps "
      "a copy of them. To choose that place, set STOKER_CACHE.",
      format_bytes(copied), printable(cells.substr(0, cells.rfind('/')))));
}

}  // namespace

OpenedImages open_shards(const Strings& paths, const OpenOptions& options, FileSystem& files) {
  Results results = index_shards(paths, options, files);
  OpenedImages images{is_named_as_table(paths[0]) ? DatasetKind::kTables : DatasetKind::kTars,
                      paths, nullptr, no_labels(0)};
  images.choice = options.fields;
  warn_of_copies(results, images);

  std::vector<IndexedShard> shards;
  std::vector<ChosenShard> chosen;
  for (ShardIndexer::Result& result : results) {
    for (const std::string& problem : result.problems) options.on_problem(problem);
    ShardIndex& index = result.shard.index;
    chosen.push_back({result.shard.path, index.members.size(), std::move(index.samples),
                      !result.problems.empty()});
    shards.push_back(std::move(result.shard));
  }
  if (options.fields.image.empty()) refuse_shards_without_manifest(shards, files);
  serve_records(make_shard_table(std::move(shards), options.fields, files), chosen, options,
                images);
  return images;
}

}  // namespace stoker

#include "stoker/profile/feed_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "stoker/text/report_json.h"
#include "stoker/text/text.h"

namespace stoker::profile {
namespace {

// One loader on one rank.
struct FedLoader {
  std::tuple<std::string, int64_t, int> key;  // the dataset's class and size, and the workers
  int rank = -1;
  double waited = 0;
  std::string text;
  ReportJson json;
};

// A note that is not as it should be counts as none.
std::vector<FedLoader> fed_loaders_of(const watch::ProcessState& process) try {
  const auto note = process.notes.find("feed");
  if (note == process.notes.end()) return {};
  std::vector<FedLoader> loaders;
  for (ReportJson& one : ReportJson::parse(note->second)) {
    std::string text = printable(one.at("message").get<std::string>());
    for (const ReportJson& line : one.at("findings")) {
      text += "\n  " + printable(line.get<std::string>());
    }
    one["rank"] = process.rank < 0 ? ReportJson() : ReportJson(process.rank);
    loaders.push_back({{one.at("dataset"), one.at("dataset_size"), one.at("workers")},
                       process.rank,
                       one.at("waited"),
                       std::move(text),
                       one});
  }
  return loaders;
} catch (const ReportJson::exception&) {
  return {};
}

}  // namespace

watch::Appendix report_feed(const watch::Snapshot& snapshot) {
  std::vector<FedLoader> loaders;
  for (const watch::ProcessState& process : snapshot.processes) {
    std::ranges::move(fed_loaders_of(process), std::back_inserter(loaders));
  }
  std::ranges::stable_sort(loaders, {}, &FedLoader::rank);

  ReportJson rows = ReportJson::array();
  std::map<decltype(FedLoader::key), const FedLoader*> hungriest;
  for (const FedLoader& loader : loaders) {
    rows.push_back(loader.json);
    const FedLoader*& kept = hungriest[loader.key];
    if (kept == nullptr || loader.waited > kept->waited) kept = &loader;
  }
  const bool has_fed = std::ranges::any_of(snapshot.processes, [](const watch::ProcessState& one) {
    return one.notes.contains("feed");
  });
  std::string text = has_fed ? "" : "stoker: --feed has served no loader of torch's in this job.\n";
  for (const FedLoader& loader : loaders) {
    if (hungriest.at(loader.key) != &loader) continue;
    const std::string rank = loader.rank < 0 ? "" : fmt::format(" on rank {}", loader.rank);
    text +=
        fmt::format("stoker: {}{}: {}\n", printable(std::get<0>(loader.key)), rank, loader.text);
  }
  return {std::move(text), {{"feed", dump_report(rows)}}};
}

void add_feed(watch::RunOptions& options) {
  options.features.emplace_back("stoker._job.feed");
  options.appendices.emplace_back(report_feed);
}

}  // namespace stoker::profile

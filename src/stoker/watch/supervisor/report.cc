#include "stoker/watch/supervisor/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "stoker/text/report_json.h"
#include "stoker/text/text.h"
#include "stoker/watch/verdict/blind_spots.h"
#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

constexpr size_t kMostRows = 6;
constexpr size_t kMostFrames = 4;

std::vector<const ProcessState*> shown_in(const Finding& finding, const Snapshot& snapshot) {
  std::set<ProcessId> ids(finding.processes.begin(), finding.processes.end());
  if (const std::vector<World> worlds = World::all_in(snapshot); ids.empty() && !worlds.empty()) {
    for (const ProcessState* process : worlds.front().seen()) ids.insert(process->id);
  }
  std::vector<const ProcessState*> shown;
  for (const ProcessState& process : snapshot.processes) {
    if (ids.empty() ? process.is_script : ids.contains(process.id)) shown.push_back(&process);
  }
  // If there are ranks, leave out the launcher.
  if (std::ranges::any_of(shown, [](auto* process) { return process->rank >= 0; })) {
    std::erase_if(shown, [](auto* process) { return process->rank < 0; });
  }
  std::ranges::stable_sort(shown, {}, &ProcessState::rank);
  return shown;
}

const char* state_of(const ProcessState& process) {
  if (process.life == Life::kEnded) return process.failure ? "died" : "exited";
  if (process.activity.is_stopped) return "stopped";
  if (process.life != Life::kRunning) return "exiting";
  if (process.role == Role::kJoining) return "joining";
  if (awaited_by(process) != nullptr || process.loading_for) return "waiting";
  return process.role == Role::kLeft ? "left" : "running";
}

std::span<const std::string> main_stack(const ProcessState& process) {
  if (process.stacks.empty()) return {};
  return process.stacks.front().frames;
}

// The user's line at which it stands, if that is known.
std::string site_of(const ProcessState& process) {
  const Pending* operation = awaited_by(process);
  if (operation != nullptr && !process.calls[operation->call].site.empty()) {
    return process.calls[operation->call].site;
  }
  if (process.role == Role::kJoining) return process.join_site;
  const std::span<const std::string> frames = main_stack(process);
  const auto found = std::find_if_not(frames.rbegin(), frames.rend(), is_library_frame);
  return found == frames.rend() ? "" : found->substr(0, found->rfind(" in "));
}

std::string whereabouts(const ProcessState& process) {
  const Pending* operation = awaited_by(process);
  const std::string site = site_of(process);
  const std::string at = site.empty() ? "" : " at " + site;
  const std::string call = operation != nullptr ? describe(process.calls[operation->call])
                           : process.role == Role::kJoining ? "init_process_group"
                                                            : "";
  const std::string last =
      process.last_call ? ", last in " + describe_with_site(process.calls[*process.last_call]) : "";
  if (process.failure && !call.empty()) {
    const bool has_signal = process.failure->signal != 0 && process.failure->exception.empty();
    return fmt::format("{} in {}{}", has_signal ? describe(*process.failure) : "failed", call, at);
  }
  if (process.failure) {
    return describe(*process.failure) + (process.failure->exception.empty() ? last : "");
  }
  if (process.life == Life::kEnded) return "exited" + last;
  if (process.activity.is_stopped) return "stopped" + last;
  if (!call.empty()) return "waiting in " + call + at;
  if (process.life != Life::kRunning) return "exiting" + last;
  if (process.loading_for) return "waiting for a batch" + at;
  if (!process.blind.empty()) return "unwatched" + (at.empty() ? "" : "," + at);
  const std::string what = process.role == Role::kLeft      ? "has left the group"
                           : process.role == Role::kOutside ? "has not joined"
                                                            : "running";
  return what + (at.empty() ? last : "," + at);
}

std::string rows_of(const Finding& finding, const std::vector<const ProcessState*>& shown) {
  struct Row {
    std::string where;
    std::vector<int32_t> ranks;
    std::set<std::string_view> hosts;
    bool has_culprit = false;
  };
  std::vector<Row> rows;
  std::map<std::string, size_t> places;
  std::set<std::string_view> hosts;
  for (const ProcessState* process : shown) {
    const auto [place, is_new] = places.try_emplace(whereabouts(*process), rows.size());
    if (is_new) rows.push_back({place->first, {}, {}});
    Row& row = rows[place->second];
    row.ranks.push_back(process->rank);
    row.hosts.insert(process->host);
    row.has_culprit =
        row.has_culprit || std::ranges::binary_search(finding.culprits, process->rank);
    hosts.insert(process->host);
  }
  std::ranges::stable_sort(rows, std::greater(), &Row::has_culprit);

  std::vector<std::string> names;
  size_t width = 0;
  for (const Row& row : std::span(rows).first(std::min(rows.size(), kMostRows))) {
    names.push_back(name_ranks(row.ranks));
    if (hosts.size() > 1 && row.hosts.size() == 1)
      names.back() += " on " + printable(*row.hosts.begin());
    width = std::max(width, names.back().size());
  }
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    text += fmt::format("  {:{}}  {}\n", names[i], width, printable(rows[i].where));
  }
  if (rows.size() > kMostRows) {
    text += fmt::format("  and ranks in {} more places (--report lists all)\n",
                        rows.size() - kMostRows);
  }
  return text;
}

std::string frames_text(const std::string& title, std::span<const std::string> frames) {
  if (frames.empty()) return {};
  std::string text = fmt::format("  {}, innermost last:\n", printable(title));
  for (std::string_view frame : frames.last(std::min(frames.size(), kMostFrames))) {
    constexpr std::string_view kPackages = "-packages/";
    if (const size_t at = frame.find(kPackages); at != std::string_view::npos) {
      frame.remove_prefix(at + kPackages.size());
    }
    text += fmt::format("    {}\n", printable(frame));
  }
  return text;
}

std::string culprit_stack(const Finding& finding, const std::vector<const ProcessState*>& shown) {
  if (!finding.stack.frames.empty()) return frames_text(finding.stack.thread, finding.stack.frames);
  for (const ProcessState* process : shown) {
    if (finding.verdict == Verdict::kExitHang && !process->exit_holders.empty()) {
      for (const ThreadStack& stack : process->stacks) {
        const std::string name = fmt::format("thread \"{}\"", stack.thread);
        if (name == process->exit_holders.front()) return frames_text(name, stack.frames);
      }
      return frames_text("the main thread", main_stack(*process));
    }
    if (std::ranges::binary_search(finding.culprits, process->rank) && !process->failure &&
        awaited_by(*process) == nullptr) {
      return frames_text(fmt::format("rank {}", process->rank), main_stack(*process));
    }
  }
  return {};
}

ReportJson process_json(const ProcessState& process) {
  const Pending* operation = awaited_by(process);
  uint64_t collectives = 0;
  for (const GroupState& group : process.groups) collectives += group.collectives;
  ReportJson threads = ReportJson::array();
  for (const ThreadStack& stack : process.stacks) {
    threads.push_back({{"name", printable(stack.thread)}, {"stack", list_of_texts(stack.frames)}});
  }
  // For a process that could not be asked for its stack, only the site of its last call is known.
  std::vector<std::string> stack(main_stack(process).begin(), main_stack(process).end());
  if (stack.empty() && process.last_call && !process.calls[*process.last_call].site.empty()) {
    stack.push_back(process.calls[*process.last_call].site);
  }
  ReportJson workers = ReportJson::array();
  for (const LoaderWorker& worker : process.workers) {
    workers.push_back({{"pid", worker.pid}, {"stack", list_of_texts(worker.frames)}});
  }
  const bool lives = process.life != Life::kEnded;
  return {
      {"rank", process.rank >= 0 ? ReportJson(process.rank) : ReportJson()},
      {"host", printable(process.host)},
      {"pid", process.id.pid},
      {"state", state_of(process)},
      {"operation", text_or_null(operation ? describe(process.calls[operation->call]) : "")},
      {"site", text_or_null(site_of(process))},
      {"collectives", collectives},
      {"progressing", lives && is_making_progress(process)},
      {"failure", text_or_null(process.failure ? describe(*process.failure) : "")},
      {"holders", list_of_texts(lives ? process.exit_holders : std::vector<std::string>())},
      {"unwatched", text_or_null(process.blind)},
      {"stack", list_of_texts(stack)},
      {"threads", std::move(threads)},
      {"workers", std::move(workers)},
  };
}

ReportJson finding_json(const Finding& finding) {
  return {{"verdict", name_of(finding.verdict)},
          {"proved", finding.is_proof},
          {"culprits", finding.culprits},
          {"message", printable(finding.message)},
          {"fix", printable_lines(finding.fix)}};
}

}  // namespace

std::string report_text(const Finding& finding, const Snapshot& snapshot) {
  const std::vector<const ProcessState*> shown = shown_in(finding, snapshot);
  std::string body;
  const bool has_ranks = !shown.empty() && shown.front()->rank >= 0;
  if (finding.verdict != Verdict::kExitHang && !finding.processes.empty() && has_ranks) {
    body = rows_of(finding, shown);
  }
  body += culprit_stack(finding, shown);
  return fmt::format(
      "stoker: {}{}: {}\n\n{}{}{}\n",
      finding.is_proof || finding.ends_job ? "" : "warning: ", name_of(finding.verdict),
      printable(finding.message), body, body.empty() ? "" : "\n", printable_lines(finding.fix));
}

std::string report_json(const Finding& finding, const Snapshot& snapshot,
                        const ReportDetails& details) {
  ReportJson report{{"version", 1}};
  report.update(finding_json(finding));
  report["exit_status"] = details.exit_status ? ReportJson(*details.exit_status) : ReportJson();
  report["unseen"] = list_of_texts(blind_spots(snapshot, Millis::zero()));
  report["ranks"] = ReportJson::array();
  for (const ProcessState* process : shown_in(finding, snapshot)) {
    report["ranks"].push_back(process_json(*process));
  }
  report["earlier"] = ReportJson::array();
  for (const Finding& earlier : details.earlier) report["earlier"].push_back(finding_json(earlier));
  for (const auto& [name, text] : details.more) {
    ReportJson value = ReportJson::parse(text, nullptr, false);
    if (!value.is_discarded()) report[name] = std::move(value);
  }
  return dump_report(report);
}

}  // namespace stoker::watch

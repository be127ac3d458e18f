#include "stoker/profile/profile_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/error.h"
#include "stoker/metrics/trace.h"
#include "stoker/profile/profile.h"
#include "stoker/text/humanize.h"
#include "stoker/text/report_json.h"
#include "stoker/text/text.h"

namespace stoker::profile {
namespace {

using SpanKind = ProfileSpan::Kind;

constexpr size_t kMostProfileRows = 8;
std::string_view profile_note_of(const watch::ProcessState& process, const std::string& name) {
  const auto note = process.notes.find(name);
  return note == process.notes.end() ? std::string_view() : note->second;
}

struct Profiled {
  RankProfile profile;
  const watch::ProcessState* process = nullptr;
};

// Each rank's profile. If several processes have had one rank, as after a restart, the one that ran
// longest counts.
std::map<int, Profiled> profiles_in(const watch::Snapshot& snapshot) {
  std::map<int, Profiled> ranks;
  const bool several_hosts = std::ranges::any_of(
      snapshot.processes,
      [&](const watch::ProcessState& one) { return one.host != snapshot.processes[0].host; });
  for (const watch::ProcessState& process : snapshot.processes) {
    std::optional<RankProfile> profile = decode_profile(profile_note_of(process, "profile"));
    if (!profile) continue;
    profile->rank = std::max(process.rank, 0);
    profile->sees_peers = std::ranges::none_of(process.groups, [](const watch::GroupState& group) {
      return group.on_device && group.collectives > 0;
    });
    if (several_hosts) profile->host = process.host;
    Profiled& kept = ranks[profile->rank];
    if (profile->seconds > kept.profile.seconds) kept = {std::move(*profile), &process};
  }
  return ranks;
}

std::pair<std::string, std::string> track_and_name(const ProfileSpan& span) {
  if (span.kind == SpanKind::kStep) return {"trainer", "step"};
  if (span.kind == SpanKind::kData) return {"trainer", "wait for data"};
  if (span.kind == SpanKind::kPeers) {
    const auto kind = static_cast<watch::OpKind>(span.detail);
    return {"waits for other ranks",
            std::string(kind == watch::OpKind::kStoreWait ? "wait" : name_of(kind))};
  }
  return {span.detail == 0 ? "loader" : fmt::format("worker {}", span.detail - 1),
          span.kind == SpanKind::kBlocked ? "make a batch (blocked)" : "make a batch (computing)"};
}

void write_trace(const std::map<int, Profiled>& ranks, const std::string& path) {
  auto mode = TraceFile::Mode::kReplace;
  const Clock::duration to_calendar = clock_to_calendar();
  for (const auto& [rank, one] : ranks) {
    TraceFile trace(path, std::exchange(mode, TraceFile::Mode::kJoin),
                    fmt::format("rank {} on {}", rank, one.process->host), rank + 1);
    // Spans of two loaders can overlap, which those of one track may not.
    std::map<std::string, std::vector<int64_t>> busy_until;
    for (const ProfileSpan& span : decode_spans(profile_note_of(*one.process, "profile-spans"))) {
      const auto [track, name] = track_and_name(span);
      std::vector<int64_t>& rows = busy_until[track];
      const auto row = static_cast<size_t>(
          std::ranges::find_if(rows, [&](int64_t end) { return end <= span.start; }) -
          rows.begin());
      rows.resize(std::max(rows.size(), row + 1));
      rows[row] = span.start + span.length;
      const Clock::time_point start(std::chrono::microseconds(span.start) - to_calendar);
      trace.span(trace.track(row == 0 ? track : fmt::format("{} ({})", track, row + 1)), name,
                 start, start + std::chrono::microseconds(span.length));
    }
  }
}

// All ranks if they are few, else the first few and the slowest.
std::string profile_table_of(const std::vector<RankProfile>& ranks, const ProfileVerdict& verdict) {
  std::string text = "  rank    steps   a step   waits for data   for ranks   the loader is\n";
  for (size_t i = 0; i < ranks.size(); ++i) {
    const RankProfile& rank = ranks[i];
    if (i >= kMostProfileRows && rank.rank != verdict.slowest_rank) continue;
    std::string state(workers_of(rank));
    std::ranges::replace(state, '_', ' ');
    text += fmt::format("  {:>4} {:>8.0f} {:>8} {:>16} {:>11}   {}\n", rank.rank, rank.steps,
                        rank.steps > 0 ? about_seconds(rank.seconds / rank.steps) : "-",
                        percent(ratio(rank.data_seconds, rank.seconds)),
                        rank.sees_peers ? percent(ratio(rank.peer_seconds, rank.seconds)) : "-",
                        state == "unknown" ? "-" : state);
  }
  if (ranks.size() > kMostProfileRows)
    text += fmt::format("  --report has all {} ranks.\n", ranks.size());
  return text;
}

ReportJson profile_json_of(const RankProfile& rank, const std::string& host) {
  return {{"rank", rank.rank},
          {"host", printable(host)},
          {"steps", static_cast<uint64_t>(rank.steps)},
          {"seconds", rank.seconds},
          {"data_wait", ratio(rank.data_seconds, rank.seconds)},
          {"rank_wait", ratio(rank.peer_seconds, rank.seconds)},
          {"workers", workers_of(rank)},
          {"workers_blocked", ratio(rank.making.blocked_seconds, rank.making.seconds)},
          {"num_workers", rank.loader ? ReportJson(rank.loader->workers) : ReportJson()},
          {"dataset", rank.loader ? ReportJson(printable(rank.loader->dataset)) : ReportJson()}};
}

}  // namespace

watch::Appendix report_profile(const watch::Snapshot& snapshot, const std::string& trace_path) {
  const std::map<int, Profiled> profiled = profiles_in(snapshot);
  std::vector<RankProfile> ranks;
  ReportJson rows = ReportJson::array();
  for (const auto& [rank, one] : profiled) {
    ranks.push_back(one.profile);
    rows.push_back(profile_json_of(one.profile, one.process->host));
  }
  const ProfileVerdict verdict = judge_profile(ranks);
  ReportJson json = {
      {"limit", verdict.limit},
      {"data_wait", verdict.data_wait},
      {"rank_wait", verdict.rank_wait},
      {"slowest_rank", verdict.slowest_rank ? ReportJson(*verdict.slowest_rank) : ReportJson()},
      {"workers", verdict.workers},
      {"advice", verdict.advice},
      {"message", verdict.message},
      {"trace", nullptr},
      {"ranks", std::move(rows)}};

  std::string text = fmt::format("stoker: {}\n", verdict.message);
  if (!ranks.empty()) {
    text += profile_table_of(ranks, verdict);
    try {
      write_trace(profiled, trace_path);
      json["trace"] = printable(trace_path);
      text += fmt::format("Open {} at ui.perfetto.dev for the timeline.\n", printable(trace_path));
    } catch (const IoError& error) {
      text += fmt::format("{}\n", error.what());
    }
  }
  return {std::move(text), {{"profile", dump_report(json)}}};
}

void add_profile(watch::RunOptions& options, const std::string& trace_path) {
  options.features.emplace_back("stoker._job.profile");
  options.appendices.emplace_back([trace_path](const watch::Snapshot& snapshot) {
    return report_profile(snapshot, trace_path);
  });
}

}  // namespace stoker::profile

// All of the profile that is JSON: the ranks' notes too.
#include "stoker/watch/profile_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "stoker/base/error.h"
#include "stoker/base/figures.h"
#include "stoker/base/text.h"
#include "stoker/base/trace.h"
#include "stoker/watch/profile.h"

namespace stoker {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Effort, seconds, cpu_seconds, blocked_seconds, storage_seconds,
                                   bytes_read)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoaderFacts, dataset, workers, limit, cause, advice)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankProfile, cpus, steps, seconds, data_seconds, peer_seconds,
                                   batches_made, making)

namespace {

using ProfileJson = nlohmann::json;
using SpanKind = ProfileSpan::Kind;

constexpr int kNoteVersion = 1;
constexpr size_t kMostProfileRows = 8;
// In microseconds: the year 2112, and three years. Sums of them cannot overflow a Clock.
constexpr int64_t kLatestSpan = int64_t{1} << 52;
constexpr int64_t kLongestSpan = int64_t{1} << 46;

std::string dump_profile(const ProfileJson& json) {
  return json.dump(-1, ' ', false, ProfileJson::error_handler_t::replace);
}

// Null unless it is a note of this version.
ProfileJson parse_note(std::string_view note) {
  const auto is_shallow = [](int depth, ProfileJson::parse_event_t, ProfileJson&) {
    return depth < 4;
  };
  ProfileJson json = ProfileJson::parse(note, is_shallow, false);
  return json.is_object() && json["version"] == kNoteVersion ? json : ProfileJson();
}

std::string_view profile_note_of(const ProcessState& process, const std::string& name) {
  const auto note = process.notes.find(name);
  return note == process.notes.end() ? std::string_view() : note->second;
}

struct Profiled {
  RankProfile profile;
  const ProcessState* process = nullptr;
};

// Of the processes that have had one rank, as after a restart, the one that ran longest.
std::map<int, Profiled> profiles_in(const Snapshot& snapshot) {
  std::map<int, Profiled> ranks;
  const bool several_hosts = std::ranges::any_of(snapshot.processes, [&](const ProcessState& one) {
    return one.host != snapshot.processes[0].host;
  });
  for (const ProcessState& process : snapshot.processes) {
    std::optional<RankProfile> profile = decode_profile(profile_note_of(process, "profile"));
    if (!profile) continue;
    profile->rank = std::max(process.rank, 0);
    profile->sees_peers = std::ranges::none_of(process.groups, [](const GroupState& group) {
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
    const auto kind = static_cast<OpKind>(span.detail);
    return {"waits for other ranks",
            std::string(kind == OpKind::kStoreWait ? "wait" : name_of(kind))};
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

ProfileJson profile_json_of(const RankProfile& rank, const std::string& host) {
  return {{"rank", rank.rank},
          {"host", printable(host)},
          {"steps", static_cast<uint64_t>(rank.steps)},
          {"seconds", rank.seconds},
          {"data_wait", ratio(rank.data_seconds, rank.seconds)},
          {"rank_wait", ratio(rank.peer_seconds, rank.seconds)},
          {"workers", workers_of(rank)},
          {"workers_blocked", ratio(rank.making.blocked_seconds, rank.making.seconds)},
          {"num_workers", rank.loader ? ProfileJson(rank.loader->workers) : ProfileJson()},
          {"dataset", rank.loader ? ProfileJson(printable(rank.loader->dataset)) : ProfileJson()}};
}

}  // namespace

std::string encode(const RankProfile& profile) {
  ProfileJson json = profile;
  json["version"] = kNoteVersion;
  if (profile.loader) json["loader"] = *profile.loader;
  return dump_profile(json);
}

std::optional<RankProfile> decode_profile(std::string_view note) {
  try {
    const ProfileJson json = parse_note(note);
    auto profile = json.get<RankProfile>();
    if (json.contains("loader")) profile.loader = json["loader"].get<LoaderFacts>();
    const auto is_count = [](double number) { return number >= 0 && number < 1e15; };
    const auto is_few = [](int number) { return number >= 0 && number < 1'000'000; };
    if (profile.seconds > 0 && is_count(profile.steps) && is_count(profile.making.seconds) &&
        is_few(profile.cpus) && (!profile.loader || is_few(profile.loader->workers))) {
      return profile;
    }
  } catch (const ProfileJson::exception&) {
    return std::nullopt;
  }
  return std::nullopt;
}

// Four numbers for each. A start counts from the one before it, which keeps the text short.
std::string encode(const std::vector<ProfileSpan>& spans) {
  std::string numbers;
  int64_t before = 0;
  for (const ProfileSpan& span : spans) {
    numbers +=
        fmt::format("{}{},{},{},{}", numbers.empty() ? "" : ",", static_cast<int>(span.kind),
                    span.detail, span.start - std::exchange(before, span.start), span.length);
  }
  return fmt::format(R"({{"version":{},"spans":[{}]}})", kNoteVersion, numbers);
}

std::vector<ProfileSpan> decode_spans(std::string_view note) {
  std::vector<int64_t> numbers;
  try {
    parse_note(note).at("spans").get_to(numbers);
  } catch (const ProfileJson::exception&) {
    return {};
  }
  std::vector<ProfileSpan> spans;
  int64_t start = 0;
  for (size_t i = 0; i + 4 <= numbers.size(); i += 4) {
    const auto is_within = [&](size_t field, int64_t most) {
      return numbers[i + field] >= 0 && numbers[i + field] <= most;
    };
    const auto kind = static_cast<SpanKind>(numbers[i]);
    const int64_t most_detail =
        kind == SpanKind::kPeers ? static_cast<int>(OpKind::kStoreWait) : 1 << 20;
    if (!is_within(0, static_cast<int>(SpanKind::kBlocked)) || !is_within(1, most_detail) ||
        !is_within(2, kLatestSpan - start) || !is_within(3, kLongestSpan)) {
      return {};
    }
    start += numbers[i + 2];
    spans.push_back({kind, static_cast<uint32_t>(numbers[i + 1]), start, numbers[i + 3]});
  }
  return spans;
}

Appendix report_profile(const Snapshot& snapshot, const std::string& trace_path) {
  const std::map<int, Profiled> profiled = profiles_in(snapshot);
  std::vector<RankProfile> ranks;
  ProfileJson rows = ProfileJson::array();
  for (const auto& [rank, one] : profiled) {
    ranks.push_back(one.profile);
    rows.push_back(profile_json_of(one.profile, one.process->host));
  }
  const ProfileVerdict verdict = judge_profile(ranks);
  ProfileJson json = {
      {"limit", verdict.limit},
      {"data_wait", verdict.data_wait},
      {"rank_wait", verdict.rank_wait},
      {"slowest_rank", verdict.slowest_rank ? ProfileJson(*verdict.slowest_rank) : ProfileJson()},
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
  return {std::move(text), {{"profile", dump_profile(json)}}};
}

void add_profile(RunOptions& options, const std::string& trace_path) {
  options.features.emplace_back("stoker._profile");
  options.appendices.emplace_back(
      [trace_path](const Snapshot& snapshot) { return report_profile(snapshot, trace_path); });
}

}  // namespace stoker

// The notes of profile.h, as JSON.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "stoker/profile/profile.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ThreadUsage, seconds, cpu_seconds, blocked_seconds,
                                   storage_seconds, bytes_read)

}  // namespace stoker

namespace stoker::profile {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoaderFacts, dataset, workers, limit, cause, advice)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankProfile, cpus, steps, seconds, data_seconds, peer_seconds,
                                   batches_made, making)

namespace {

using NoteJson = nlohmann::json;

constexpr int kNoteVersion = 1;
// In microseconds: the year 2112, and three years. Sums of them cannot overflow a Clock.
constexpr int64_t kLatestSpan = int64_t{1} << 52;
constexpr int64_t kLongestSpan = int64_t{1} << 46;

// Null unless it is a note of this version.
NoteJson parse_note(std::string_view note) {
  const auto is_shallow = [](int depth, NoteJson::parse_event_t, NoteJson&) { return depth < 4; };
  NoteJson json = NoteJson::parse(note, is_shallow, false);
  return json.is_object() && json["version"] == kNoteVersion ? json : NoteJson();
}

}  // namespace

std::string encode(const RankProfile& profile) {
  NoteJson json = profile;
  json["version"] = kNoteVersion;
  if (profile.loader) json["loader"] = *profile.loader;
  return json.dump(-1, ' ', false, NoteJson::error_handler_t::replace);
}

std::optional<RankProfile> decode_profile(std::string_view note) {
  try {
    const NoteJson json = parse_note(note);
    auto profile = json.get<RankProfile>();
    if (json.contains("loader")) profile.loader = json["loader"].get<LoaderFacts>();
    const auto is_count = [](double number) { return number >= 0 && number < 1e15; };
    const auto is_few = [](int number) { return number >= 0 && number < 1'000'000; };
    if (profile.seconds > 0 && is_count(profile.steps) && is_count(profile.making.seconds) &&
        is_few(profile.cpus) && (!profile.loader || is_few(profile.loader->workers))) {
      return profile;
    }
  } catch (const NoteJson::exception&) {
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
  } catch (const NoteJson::exception&) {
    return {};
  }
  std::vector<ProfileSpan> spans;
  int64_t start = 0;
  for (size_t i = 0; i + 4 <= numbers.size(); i += 4) {
    const auto is_within = [&](size_t field, int64_t most) {
      return numbers[i + field] >= 0 && numbers[i + field] <= most;
    };
    const auto kind = static_cast<ProfileSpan::Kind>(numbers[i]);
    const int64_t most_detail =
        kind == ProfileSpan::Kind::kPeers ? static_cast<int>(watch::OpKind::kStoreWait) : 1 << 20;
    if (!is_within(0, static_cast<int>(ProfileSpan::Kind::kBlocked)) ||
        !is_within(1, most_detail) || !is_within(2, kLatestSpan - start) ||
        !is_within(3, kLongestSpan)) {
      return {};
    }
    start += numbers[i + 2];
    spans.push_back({kind, static_cast<uint32_t>(numbers[i + 1]), start, numbers[i + 3]});
  }
  return spans;
}

}  // namespace stoker::profile

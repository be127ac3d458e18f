#include "stoker/dataset/shard/tar_scan.h"

#include <fmt/format.h>

#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/dataset/record/field_numbers.h"
#include "stoker/storage/tar_reader.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

std::string without_leading_dots(std::string_view name) {
  while (name.starts_with("./")) name.remove_prefix(2);
  return std::string(name);
}

class TarScanner {
 public:
  TarScanner(const ReadableFile& file, const std::string& path, const FieldChoice& choice)
      : reader_(file, path), path_(printable(path)), choice_(choice) {}

  ShardScan scan(const std::function<void()>& on_member) && {
    bool is_cut = false;
    try {
      while (std::optional<TarMember> header = reader_.next()) {
        on_member();
        if (header->kind != MemberKind::kOther) add(std::move(*header));
      }
    } catch (const DataError& error) {
      scan_.problems.emplace_back(error.what());
      is_cut = true;
      drop_partial_member();
    }
    const std::vector<Found*> found = list_members();
    const SampleSource source = {
        .place = path_,
        .kind = "tar",
        .label = [&](uint64_t /*row*/,
                     const Member& member) { return std::move(found[member.number]->label); },
        .labels_are_costly = false,
        .obstacle = [&](const Member& member) { return obstacle_of(found[member.number]->header); },
        .is_cut = is_cut};
    ChosenSamples& samples = scan_.index.samples;
    samples = choose_samples(scan_.index.members, choice_, source, scan_.problems);
    for (uint64_t i = 0; i < fieldless_.size(); ++i) samples.left_out.add(fieldless_[i]);
    return std::move(scan_);
  }

 private:
  struct Found {
    TarMember header;
    uint16_t field;
    // Parsed at once, while the reader has the bytes at hand.
    ParsedLabel label = {};
  };

  // The members of one key.
  struct Group {
    std::string key;
    std::vector<Found> members;
  };

  void add(TarMember header) {
    header.name = without_leading_dots(header.name);
    if (header.kind == MemberKind::kHardLink) follow(header);
    const std::string& name = header.name;
    contents_.try_emplace(name, header);
    if (is_ignored_member(name)) return;
    const size_t dot = name.find('.', name.rfind('/') + 1);
    if (dot == std::string_view::npos) return fieldless_.add(name);

    const std::string_view spelling = std::string_view(name).substr(dot + 1);
    if (!names_.insert(name.substr(0, dot + 1) + lower_case(spelling)).second) {
      scan_.problems.push_back(problem_with(
          header, fmt::format("occurs twice, the second time at byte {}", header.offset),
          "Give each sample of a tar a key of its own."));
      return;
    }
    Found member{header, number_of(spelling)};
    if (header.kind == MemberKind::kFile && is_label_[member.field]) {
      member.label = read_label(numbers_.fields()[member.field], choice_.json_key(), header.size,
                                [&] { return reader_.content(header); });
    }
    const auto [place, is_first] = places_.try_emplace(name.substr(0, dot), groups_.size());
    if (is_first) groups_.push_back({place->first, {}});
    groups_[place->second].members.push_back(std::move(member));
    latest_group_ = place->second;
  }

  uint16_t number_of(std::string_view spelling) {
    const uint16_t field = numbers_.add_member(spelling, path_);
    if (field == is_label_.size()) {
      const FieldInfo& info = numbers_.fields()[field];
      is_label_.push_back(choice_.use != FieldChoice::Use::kRecords &&
                          FieldRanks::for_label({info}, choice_).has_any() &&
                          may_hold_numbers(info, choice_.json_key()));
    }
    return field;
  }

  // The fault may lie within the latest member. All before it are whole.
  void drop_partial_member() {
    if (groups_.empty()) return;
    std::vector<Found>& members = groups_[latest_group_].members;
    TarMember last_byte = members.back().header;
    if (last_byte.size == 0) return;
    last_byte.offset += std::exchange(last_byte.size, 1) - 1;
    try {
      reader_.content(last_byte);
    } catch (const DataError&) {
      members.pop_back();
    }
  }

  // tar stores a file of several names once.
  void follow(TarMember& link) const {
    const auto target = contents_.find(without_leading_dots(link.link));
    if (target == contents_.end()) return;
    link.kind = target->second.kind;
    link.offset = target->second.offset;
    link.size = target->second.size;
  }

  // Returns what was found of each listed member.
  std::vector<Found*> list_members() {
    MemberList& list = scan_.index.members;
    list.field_infos = numbers_.fields();
    list.listed.reserve(names_.size());
    list.ends.reserve(groups_.size());
    std::vector<Found*> found;
    for (Group& group : groups_) {
      if (group.members.empty()) continue;
      for (Found& member : group.members) {
        const TarMember& header = member.header;
        list.listed.push_back(ListedMember::of(member.field, header.offset, header.size));
        found.push_back(&member);
      }
      list.keys.add(group.key);
      list.end_row();
    }
    list.keys.shrink_to_fit();
    return found;
  }

  std::string obstacle_of(const TarMember& header) const {
    if (header.kind == MemberKind::kFile) return {};
    if (header.kind == MemberKind::kSparse) {
      return problem_with(header, "is stored as a sparse file",
                          "Make the tar anew without --sparse.");
    }
    return problem_with(header, fmt::format("is only a link to {}", printable(header.link)),
                        "Make the tar anew with --dereference.");
  }

  std::string problem_with(const TarMember& header, std::string_view cause,
                           std::string_view advice) const {
    return fmt::format("{} in {} {}.\n{}", printable(header.name), path_, cause, advice);
  }

  TarReader reader_;
  const std::string path_;  // printable
  const FieldChoice& choice_;

  FieldNumbers numbers_;
  std::vector<bool> is_label_;                           // for each field
  std::vector<Group> groups_;                            // in the order of their first members
  std::unordered_map<std::string, size_t> places_;       // in groups_, by key
  std::unordered_map<std::string, TarMember> contents_;  // by name
  std::unordered_set<std::string> names_;                // with the field in lower case
  NameTable fieldless_;
  size_t latest_group_ = 0;  // that a member was added to
  ShardScan scan_;
};

}  // namespace

ShardScan scan_tar(const ReadableFile& file, const std::string& path, const FieldChoice& choice,
                   const std::function<void()>& on_member) {
  return TarScanner(file, path, choice).scan(on_member);
}

}  // namespace stoker

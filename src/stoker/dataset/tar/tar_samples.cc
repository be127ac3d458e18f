#include "stoker/dataset/tar/tar_samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/dataset/tar/label_column.h"
#include "stoker/dataset/tar/label_member.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/tar_reader.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Strings = std::vector<std::string>;

constexpr std::string_view kImageFields =
    "jpg;jpeg;png;webp;bmp;ppm;pgm;pbm;pnm;tif;tiff;gif;avif;img;image;tiles";
constexpr std::string_view kMend = "Mend the tar, or leave it out.";
constexpr std::string_view kChooseImage =
    "Name the image's field with image_field= (--image-field).";
constexpr std::string_view kChooseLabel =
    "Name the label's field with label_field= (--label-field), or do without labels: "
    "label_field=None (--no-labels).";

Strings fields_in(std::string_view choices) {
  Strings fields;
  for (const std::string_view field : split(choices, ';')) {
    fields.push_back(lower_case(field.substr(field.starts_with('.') ? 1 : 0)));
  }
  return fields;
}

bool has(const Strings& fields, std::string_view field) {
  return std::ranges::find(fields, field) != fields.end();
}

std::string without_leading_dots(std::string_view name) {
  while (name.starts_with("./")) name.remove_prefix(2);
  return std::string(name);
}

// Hidden files and folders, what desktops leave behind, and WebDataset's own __names__.
bool is_ignored_member(std::string_view name) {
  const std::string_view top = name.substr(0, name.find('/'));
  if (top.size() >= 4 && top.starts_with("__") && top.ends_with("__")) return true;
  return std::ranges::any_of(split(name, '/'), [](std::string_view part) {
    return (part.starts_with('.') && part != "." && part != "..") || part == "__MACOSX" ||
           part == "Thumbs.db" || part == "desktop.ini";
  });
}

struct Member {
  TarMember header;
  std::string field;
  std::optional<Labels> label;
  std::string label_problem;  // the rest of a sentence
};

// The members of one key.
struct Group {
  std::string key;
  std::vector<Member> members;

  // The first of the `fields` that it has.
  const Member* find(const Strings& fields) const {
    for (const std::string& field : fields) {
      const auto found = std::ranges::find(members, field, &Member::field);
      if (found != members.end()) return &*found;
    }
    return nullptr;
  }

  std::string field_list() const {
    std::string list;
    for (const Member& member : members) {
      if (list.size() < 200) list += (list.empty() ? "" : ", ") + printable(member.field);
    }
    return list;
  }
};

class Scanner {
 public:
  Scanner(const ReadableFile& file, const std::string& path, const TarFields& fields)
      : reader_(file, path),
        path_(printable(path)),
        fields_(fields),
        image_fields_(fields_in(fields.image.empty() ? kImageFields : fields.image)),
        label_choices_(fields.label.empty() ? "cls"
                                            : fields.label.substr(0, fields.label.find(':'))),
        label_fields_(fields_in(fields.has_labels ? label_choices_ : "")),
        json_key_(fields.label.substr(std::min(label_choices_.size() + 1, fields.label.size()))) {}

  TarScan scan(const std::function<void()>& on_member) {
    try {
      while (std::optional<TarMember> header = reader_.next()) {
        on_member();
        if (header->kind != MemberKind::kOther) add(std::move(*header));
      }
    } catch (const DataError& error) {
      scan_.problems.emplace_back(error.what());
      is_cut_ = true;
      drop_partial_member();
    }
    const Samples samples = find_images();
    if (fields_.has_labels) find_labels(samples);
    return std::move(scan_);
  }

 private:
  using Samples = std::vector<const Group*>;

  void add(TarMember header) {
    header.name = without_leading_dots(header.name);
    if (header.kind == MemberKind::kHardLink) follow(header);
    const std::string& name = header.name;
    contents_.try_emplace(name, header);
    if (is_ignored_member(name)) return;
    const size_t dot = name.find('.', name.rfind('/') + 1);
    if (dot == std::string_view::npos) return scan_.index.left_out.add(name);

    Member member{header, lower_case(name.substr(dot + 1)), std::nullopt, {}};
    if (!names_.insert(name.substr(0, dot + 1) + member.field).second) {
      return report(name, fmt::format("occurs twice, the second time at byte {}", header.offset),
                    "Give each sample of a tar a key of its own.");
    }
    if (header.kind == MemberKind::kFile && has(label_fields_, member.field)) read_label(member);
    const auto [place, is_first] = places_.try_emplace(name.substr(0, dot), groups_.size());
    if (is_first) groups_.push_back({place->first, {}});
    groups_[place->second].members.push_back(std::move(member));
    latest_group_ = place->second;
  }

  // The fault may lie within the latest member. All before it are whole.
  void drop_partial_member() {
    if (groups_.empty()) return;
    std::vector<Member>& members = groups_[latest_group_].members;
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

  void read_label(Member& member) {
    if (member.header.size > kMaxLabelBytes) {
      member.label_problem = too_large(member.header.size, kMaxLabelBytes);
      return;
    }
    const ByteView content = reader_.content(member.header);
    try {
      member.label = parse_label(content, json_key_, member.field == "cls" && json_key_.empty());
    } catch (const DataError& error) {
      member.label_problem = error.what();
    }
  }

  Samples find_images() {
    Samples samples;
    Samples lacking;
    Samples doubtful;
    for (const Group& group : groups_) {
      const Member* image = group.find(image_fields_);
      if (image == nullptr && is_cut_) continue;
      if (image == nullptr && resembles_sample(group)) lacking.push_back(&group);
      if (image == nullptr) {
        for (const Member& member : group.members) scan_.index.left_out.add(member.header.name);
      } else if (is_readable(*image)) {
        if (fields_.image.empty() && count_images(group) > 1) doubtful.push_back(&group);
        samples.push_back(&group);
        scan_.index.entries.push_back({image->header.offset, image->header.size});
        scan_.index.names.add(image->header.name);
      }
    }
    if (samples.empty() && lacking.empty() && scan_.problems.empty()) {
      for (const Group& group : groups_) lacking.push_back(&group);
    }
    report_each(lacking, samples.size() + lacking.size(),
                fields_.image.empty() ? "no image" : no_field(fields_.image), kChooseImage);
    report_each(doubtful, samples.size(), "several images", kChooseImage);
    return samples;
  }

  // A README or a table of statistics does not.
  bool resembles_sample(const Group& group) const {
    const Strings extensions = fields_in(kImageFields);
    return group.find(label_fields_) != nullptr ||
           std::ranges::any_of(group.members, [&](const Member& member) {
             return has(extensions, member.field.substr(member.field.rfind('.') + 1));
           });
  }

  int64_t count_images(const Group& group) const {
    return std::ranges::count_if(
        group.members, [this](const Member& member) { return has(image_fields_, member.field); });
  }

  void find_labels(const Samples& samples) {
    const auto is_bare = [](const Group* group) { return group->members.size() == 1; };
    if (fields_.label.empty() && std::ranges::all_of(samples, is_bare)) return;
    LabelColumn column;
    Samples lacking;
    for (const Group* group : samples) {
      const Member* member = group->find(label_fields_);
      if (member == nullptr && !is_cut_) lacking.push_back(group);
      if (member != nullptr) add_label(*member, column);
    }
    report_each(lacking, samples.size(), no_field(label_choices_), kChooseLabel);
    scan_.index.labels = column.finish();
  }

  void add_label(const Member& member, LabelColumn& column) {
    if (!is_readable(member)) return;
    try {
      if (!member.label) throw DataError(member.label_problem);
      column.add(*member.label);
    } catch (const DataError& error) {
      report(member.header.name, error.what(), kChooseLabel);
    }
  }

  bool is_readable(const Member& member) {
    const TarMember& header = member.header;
    if (header.kind == MemberKind::kSparse) {
      report(header.name, "is stored as a sparse file", "Make the tar anew without --sparse.");
    } else if (header.kind != MemberKind::kFile) {
      report(header.name, fmt::format("is only a link to {}", printable(header.link)),
             "Make the tar anew with --dereference.");
    }
    return header.kind == MemberKind::kFile;
  }

  static std::string no_field(std::string_view field) {
    return fmt::format("no field \"{}\"", printable(field));
  }

  void report(std::string_view member, std::string_view cause, std::string_view advice) {
    scan_.problems.push_back(
        fmt::format("{} in {} {}.\n{}", printable(member), path_, cause, advice));
  }

  // What all samples have in common is one problem, and most likely a wrong choice of field.
  void report_each(const Samples& groups, size_t total, std::string_view lack,
                   std::string_view choose) {
    const bool is_all = groups.size() == total;
    for (const Group* group : groups) {
      scan_.problems.push_back(fmt::format(
          "Sample {} in {} has {}: its fields are {}.{}\n{}", printable(group->key), path_, lack,
          group->field_list(), is_all && total > 1 ? " So it is with all of this tar." : "",
          is_all ? choose : kMend));
      if (is_all) break;
    }
  }

  TarReader reader_;
  const std::string path_;  // printable
  const TarFields& fields_;
  const Strings image_fields_;
  const std::string label_choices_;
  const Strings label_fields_;
  const std::string json_key_;

  std::vector<Group> groups_;                            // in the order of their first members
  std::unordered_map<std::string, size_t> places_;       // in groups_, by key
  std::unordered_map<std::string, TarMember> contents_;  // by name
  std::unordered_set<std::string> names_;                // with the field in lower case
  size_t latest_group_ = 0;                              // that a member was added to
  bool is_cut_ = false;  // so what a sample lacks may lie past the fault
  TarScan scan_;
};

}  // namespace

bool looks_like_image(std::string_view name) {
  static const auto* const extensions = new Strings(fields_in(kImageFields));
  const size_t dot = name.rfind('.');
  return dot != std::string_view::npos && has(*extensions, lower_case(name.substr(dot + 1))) &&
         !is_ignored_member(name);
}

TarScan scan_tar(const ReadableFile& file, const std::string& path, const TarFields& fields,
                 const std::function<void()>& on_member) {
  return Scanner(file, path, fields).scan(on_member);
}

}  // namespace stoker

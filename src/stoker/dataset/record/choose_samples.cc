#include "stoker/dataset/record/choose_samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stoker/dataset/record/label_column.h"
#include "stoker/os/parallel.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr std::string_view kChooseImage =
    "Name the image's field with image_field= (--image-field).";
constexpr std::string_view kChooseLabel =
    "Name the label's field with label_field= (--label-field), or do without labels: "
    "label_field=None (--no-labels).";

// So many more texts than numbers show that the labels are texts.
constexpr uint64_t kTellingTexts = 32;
constexpr uint64_t kMostDoubts = 8;
constexpr size_t kMostLabelsAtOnce = 4096;

class Chooser {
 public:
  Chooser(const RecordIndex& index, const FieldChoice& choice, const SampleSource& source,
          std::vector<std::string>& problems)
      : index_(index),
        choice_(choice),
        source_(source),
        problems_(problems),
        image_(FieldRanks::for_image(index.fields(), choice)),
        any_image_(FieldRanks::for_any_image(index.fields())),
        label_(FieldRanks::for_label(index.fields(), choice)) {}

  ChosenSamples choose() && {
    if (choice_.use == Use::kImages) {
      find_images();
    } else {
      find_records();
    }
    if (choice_.use != Use::kRecords && choice_.has_labels) find_labels();
    return std::move(chosen_);
  }

 private:
  using Use = FieldChoice::Use;
  using Rows = std::vector<uint64_t>;

  struct WantedLabel {
    uint64_t row;
    Member member;
    ParsedLabel parsed = {};
  };

  uint64_t samples() const { return index_.size() - chosen_.skipped.size(); }

  // Calls `visit` for each row that is not skipped, with members_ set.
  template <class Visit>
  void for_each_sample(const Visit& visit) {
    size_t next_skipped = 0;
    for (uint64_t row = 0; row < index_.size(); ++row) {
      if (next_skipped < chosen_.skipped.size() && chosen_.skipped[next_skipped] == row) {
        ++next_skipped;
        continue;
      }
      index_.members(row, members_);
      visit(row);
      if (next_skipped < chosen_.skipped.size() && chosen_.skipped[next_skipped] == row) {
        ++next_skipped;
      }
    }
  }

  void leave_out(uint64_t row) {
    chosen_.skipped.push_back(row);
    for (const Member& member : members_) chosen_.left_out.add(index_.path(row, member));
  }

  void find_images() {
    Rows lacking;
    Rows doubtful;
    for_each_sample([&](uint64_t row) {
      const Member* image = image_.pick(members_);
      if (image == nullptr && !source_.is_cut) {
        if (resembles_sample()) lacking.push_back(row);
        leave_out(row);
      } else if (image == nullptr || !is_readable(*image)) {
        chosen_.skipped.push_back(row);
      } else if (choice_.image.empty() && count_images() > 1) {
        doubtful.push_back(row);
      }
    });
    if (samples() == 0 && lacking.empty() && problems_.empty()) lacking = chosen_.skipped;
    report_each(lacking, samples() + lacking.size(), lack_of_image(), kChooseImage);
    // A choice mends them all, so one is enough to show.
    const bool are_all_doubtful = doubtful.size() == samples();
    if (!are_all_doubtful) doubtful.resize(std::min<size_t>(doubtful.size(), 1));
    report_each(doubtful, doubtful.size(), "several images", kChooseImage);
  }

  // Among images, a lone member of a field that no image has beside it is no sample: a README.
  void find_records() {
    std::vector<bool> is_beside_image(index_.fields().size(), !any_image_.has_any());
    Rows lone;
    Rows lacking;
    for_each_sample([&](uint64_t row) {
      const bool has_image = any_image_.pick(members_) != nullptr;
      for (const Member& member : members_) {
        if (has_image) is_beside_image[member.field] = true;
        is_readable(member);
      }
      if (!has_image && source_.is_cut) return chosen_.skipped.push_back(row);
      if (!has_image && members_.size() == 1) lone.push_back(row);
      // Only a user who names the image has said that each sample has one.
      if (!choice_.image.empty() && image_.pick(members_) == nullptr && resembles_sample() &&
          !source_.is_cut) {
        lacking.push_back(row);
      }
    });
    for (const uint64_t row : lone) {
      index_.members(row, members_);
      const uint32_t field = members_[0].field;
      if (!is_beside_image[field] && !index_.fields()[field].is_column) leave_out(row);
    }
    report_each(lacking, samples(), lack_of_image(), kChooseImage);
  }

  // A README or a table of statistics does not.
  bool resembles_sample() const {
    return label_.pick(members_) != nullptr || any_image_.pick(members_) != nullptr ||
           members_.empty() || index_.fields()[members_[0].field].is_column;
  }

  int64_t count_images() const {
    const FieldRanks& images = source_.keys_are_inferred ? any_image_ : image_;
    return std::ranges::count_if(members_,
                                 [&](const Member& one) { return images.has(one.field); });
  }

  std::string lack_of(const FieldRanks& ranks, std::string_view name) const {
    for (uint32_t field = 0; field < index_.fields().size(); ++field) {
      if (!ranks.has(field) || !index_.fields()[field].is_column) continue;
      return fmt::format("a null in \"{}\"", printable(index_.fields()[field].spelling));
    }
    return fmt::format("no field \"{}\"", printable(name));
  }

  std::string lack_of_image() const {
    return choice_.image.empty() ? "no image" : lack_of(image_, choice_.image);
  }

  void find_labels() {
    FoundLabels& found = chosen_.labels;
    Rows lacking;
    bool are_bare = true;
    bool has_imageless = false;
    for_each_sample([&](uint64_t row) {
      are_bare = are_bare && members_.size() == 1 && image_.has(members_[0].field);
      const bool is_imageless = choice_.use == Use::kWhole && any_image_.pick(members_) == nullptr;
      has_imageless = has_imageless || is_imageless;
      const Member* member = label_.pick(members_);
      if (member == nullptr) {
        if (!source_.is_cut && !is_imageless) lacking.push_back(row);
        return;
      }
      if (found.kind == FoundLabels::Kind::kNone) found.kind = FoundLabels::Kind::kPlain;
      // For other uses, find_records() has seen to obstacles.
      if (choice_.use == Use::kImages ? is_readable(*member) : !has_obstacle(*member)) {
        want_label(row, *member);
      }
    });
    read_wanted_labels();
    if (choice_.label.empty() && found.kind == FoundLabels::Kind::kNone) {
      if (are_bare) return;
      if (choice_.use == Use::kWhole) {
        found.kind = FoundLabels::Kind::kUnchosen;
        return;
      }
    }
    report_each(lacking, samples(),
                lack_of(label_, choice_.label.empty() ? "cls" : choice_.label_fields()),
                kChooseLabel);
    if (has_imageless && numbers_ < samples()) found.kind = FoundLabels::Kind::kOther;
    if (found.kind == FoundLabels::Kind::kNone) found.kind = FoundLabels::Kind::kPlain;
    if (found.kind == FoundLabels::Kind::kPlain) found.numbers = column_.finish();
  }

  // The first rounds are short, since a few labels mostly tell that they are no numbers.
  void want_label(uint64_t row, const Member& member) {
    if (source_.labels_are_costly && chosen_.labels.kind == FoundLabels::Kind::kOther) return;
    wanted_.push_back({row, member});
    if (wanted_.size() >= std::clamp<size_t>(numbers_, kTellingTexts, kMostLabelsAtOnce)) {
      read_wanted_labels();
    }
  }

  void read_wanted_labels() {
    source_.poll();
    for_each_in_parallel(wanted_.size(), source_.readers, [this](size_t i) {
      WantedLabel& label = wanted_[i];
      const FieldInfo& field = index_.fields()[label.member.field];
      if (!may_hold_numbers(field, choice_.json_key())) return;
      label.parsed = source_.label(label.row, label.member);
      const std::optional<Labels>& numbers = label.parsed.numbers;
      if (choice_.keeps_label_types && label.parsed.kind != ParsedLabel::Kind::kBad &&
          !(numbers && keep_their_type(*numbers, field, choice_.json_key()))) {
        label.parsed = {};
      }
    });
    for (const WantedLabel& label : wanted_) add_label(label);
    wanted_.clear();
    FoundLabels& found = chosen_.labels;
    if (source_.labels_are_costly && found.texts >= numbers_ + kTellingTexts) {
      found.kind = FoundLabels::Kind::kOther;
    }
  }

  void add_label(const WantedLabel& label) {
    FoundLabels& found = chosen_.labels;
    const auto problem = [&](std::string_view advice) {
      return fmt::format("{} in {} {}.\n{}", printable(index_.path(label.row, label.member)),
                         source_.place, label.parsed.problem, advice);
    };
    switch (label.parsed.kind) {
      case ParsedLabel::Kind::kNumbers:
        ++numbers_;
        if (!column_.add(label.parsed.numbers.value())) found.kind = FoundLabels::Kind::kOther;
        break;
      case ParsedLabel::Kind::kText:
        ++found.texts;
        [[fallthrough]];
      case ParsedLabel::Kind::kGap:
        if (found.doubts.size() < kMostDoubts) {
          found.doubts.add(problem(fmt::format(
              "{} If the labels are meant as text, pass target_transform=str.", kChooseLabel)));
        }
        break;
      case ParsedLabel::Kind::kOther:
        found.kind = FoundLabels::Kind::kOther;
        break;
      case ParsedLabel::Kind::kBad:
        problems_.push_back(problem(kChooseLabel));
        break;
    }
  }

  bool has_obstacle(const Member& member) const {
    return source_.obstacle && !source_.obstacle(member).empty();
  }

  bool is_readable(const Member& member) {
    if (!has_obstacle(member)) return true;
    problems_.push_back(source_.obstacle(member));
    return false;
  }

  // What all samples have in common is one problem, and most likely a wrong choice of field.
  void report_each(const Rows& rows, size_t total, std::string_view lack, std::string_view choose) {
    const bool is_all = rows.size() == total;
    for (const uint64_t row : rows) {
      index_.members(row, members_);
      Fields own;
      for (const Member& member : members_) own.push_back(index_.fields()[member.field]);
      problems_.push_back(fmt::format(
          "Sample {} in {} has {}: its fields are {}.{}\n{}", printable(index_.key(row)),
          source_.place, lack, own.empty() ? "all null" : list_of_fields(own),
          is_all && total > 1 ? fmt::format(" So it is with all of this {}.", source_.kind) : "",
          is_all ? std::string(choose)
                 : fmt::format("Mend the {}, or read it with stoker.Records, which takes samples "
                               "that lack a field.",
                               source_.kind)));
      if (is_all) break;
    }
  }

  const RecordIndex& index_;
  const FieldChoice& choice_;
  const SampleSource& source_;
  std::vector<std::string>& problems_;
  const FieldRanks image_;
  const FieldRanks any_image_;
  const FieldRanks label_;

  Members members_;  // of the row in hand
  std::vector<WantedLabel> wanted_;
  LabelColumn column_;
  uint64_t numbers_ = 0;
  ChosenSamples chosen_;
};

}  // namespace

ChosenSamples choose_samples(const RecordIndex& index, const FieldChoice& choice,
                             const SampleSource& source, std::vector<std::string>& problems) {
  return Chooser(index, choice, source, problems).choose();
}

}  // namespace stoker

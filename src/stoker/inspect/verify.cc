#include "stoker/inspect/verify.h"

#include <fmt/format.h>

#include <set>

#include "stoker/dataset/pack/pack_check.h"
#include "stoker/dataset/record/record_store.h"
#include "stoker/inspect/inspection.h"
#include "stoker/text/text.h"

namespace stoker::inspect {
namespace {

// Opening has checked the labels that are numbers.
std::shared_ptr<const SampleStore> unchecked_part_of(const OpenedImages& images) {
  const auto* records = dynamic_cast<const RecordStore*>(images.store.get());
  if (records == nullptr || !records->gives_bundles() || !images.has_label_table) {
    return images.store;
  }
  const Fields& fields = records->table().fields();
  return records->with({.fields = FieldRanks::for_label(fields, images.choice).others(fields)});
}

class Verifier {
 public:
  Verifier(const VerifyOptions& options, FileSystem& files) : options_(options), files_(files) {}

  VerifyReport run(const std::vector<std::string>& paths) && {
    if (const std::optional<OpenedImages> images = open(paths)) {
      report_.kind = images->kind;
      report_.samples = images->store->size();
      report_.classes = images->classes.size();
      report_.warnings = images->warnings;
      for (const std::string& warning : report_.warnings) options_.on_warning(warning);
      if (images->kind == DatasetKind::kPack) check_shards(images->paths[0]);
      inspect_images(
          unchecked_part_of(*images), options_.threads,
          [&](uint64_t index, const ImageFinding& finding) {
            note(*images->store, index, finding);
          },
          [&] { options_.on_progress("Checked", checked_, report_.samples); });
    }
    return std::move(report_);
  }

 private:
  std::optional<OpenedImages> open(const std::vector<std::string>& paths) {
    OpenOptions opening = {.fields = options_.fields, .takes_gzip = true};
    opening.fields.use = FieldChoice::Use::kWhole;
    opening.on_problem = [&](const std::string& text) { add({DataProblem::Kind::kShard, text}); };
    opening.on_progress = [&](uint64_t done, uint64_t tars) {
      options_.on_progress("Indexed shard", done, tars);
    };
    try {
      return open_images(paths, opening, files_);
    } catch (const DataError& error) {
      add({DataProblem::Kind::kShard, error.what()});
      return std::nullopt;
    }
  }

  void check_shards(const std::string& pack) {
    const auto on_progress = [&](uint64_t done, uint64_t shards) {
      options_.on_progress("Checked shard", done, shards);
    };
    for (const BadShard& shard : check_pack_shards(pack, on_progress, files_)) {
      add({DataProblem::Kind::kShard, shard.problem});
      if (shard.is_lost) lost_.emplace(shard.first_sample + shard.samples, shard.first_sample);
    }
  }

  void note(const SampleStore& store, uint64_t index, const ImageFinding& finding) {
    options_.on_progress("Checked", ++checked_, report_.samples);
    report_.bytes += finding.bytes;
    const auto list = [&](DataProblem::Kind kind, std::string message) {
      add({kind, std::move(message), index, printable(store.relative_path(index))});
    };
    switch (finding.outcome) {
      case ImageFinding::Outcome::kSound:
        ++report_.sound;
        if (finding.format != Format::kUnknown) ++report_.formats[name_of(finding.format)];
        if (finding.orientation != 1) ++report_.exif_rotated;
        break;
      case ImageFinding::Outcome::kBad:
        ++report_.bad;
        if (!is_lost(index)) list(DataProblem::Kind::kBadImage, finding.problem);
        break;
      case ImageFinding::Outcome::kUnreadable:
        ++report_.unreadable;
        if (!is_lost(index)) list(DataProblem::Kind::kIoError, finding.problem);
        break;
      case ImageFinding::Outcome::kUnchecked:
        ++report_.unchecked;
        // One cause is told once, however many files it stops.
        if (decoder_errors_.insert(finding.problem).second) {
          list(DataProblem::Kind::kNoDecoder, store.name(index) + ": " + finding.problem);
        }
        break;
    }
  }

  // Its shard's problem says all.
  bool is_lost(uint64_t index) const {
    const auto shard = lost_.upper_bound(index);
    return shard != lost_.end() && shard->second <= index;
  }

  void add(DataProblem problem) {
    options_.on_problem(problem);
    report_.problems.push_back(std::move(problem));
  }

  const VerifyOptions& options_;
  FileSystem& files_;
  VerifyReport report_;
  uint64_t checked_ = 0;
  std::map<uint64_t, uint64_t> lost_;  // from the end of a range of samples to its start
  std::set<std::string> decoder_errors_;
};

}  // namespace

VerifyReport verify(const std::vector<std::string>& paths, const VerifyOptions& options,
                    FileSystem& files) {
  return Verifier(options, files).run(paths);
}

}  // namespace stoker::inspect

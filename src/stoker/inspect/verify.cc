#include "stoker/inspect/verify.h"

#include <fmt/format.h>

#include <set>

#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/folder/folder_walk.h"
#include "stoker/dataset/pack/pack_check.h"
#include "stoker/inspect/inspection.h"
#include "stoker/storage/path.h"
#include "stoker/text/text.h"

namespace stoker::inspect {
namespace {

// Such a folder is an ImageList's, and its errors send the user here too.
std::optional<OpenedImages> open_flat_folder(const std::string& path, FileSystem& files) {
  const std::string root = absolute_path(path);
  if (files.status(root).kind != FileKind::kFolder) return std::nullopt;
  std::set<std::string> images;
  for (FolderEntry& entry : files.list(root)) {
    if (entry.kind != FileKind::kFolder && is_image_name(entry.name)) {
      images.insert(std::move(entry.name));
    }
  }
  if (images.empty()) return std::nullopt;
  NameTable names;
  for (const std::string& image : images) names.add(image);
  OpenedImages opened = {DatasetKind::kFolder,
                         {root},
                         std::make_shared<const FileStore>(root, std::move(names), files),
                         Labels::of_classes(std::vector<int64_t>(images.size()))};
  opened.warnings.push_back(fmt::format(
      "{} holds its images directly, with none in a class folder. ImageList reads them, and "
      "ImageFolder does not.",
      printable(root)));
  return opened;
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
          images->store, options_.threads,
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
    opening.on_problem = [&](const std::string& text) { add({DataProblem::Kind::kShard, text}); };
    opening.on_progress = [&](uint64_t done, uint64_t tars) {
      options_.on_progress("Indexed tar", done, tars);
    };
    try {
      return open_images(paths, opening, files_);
    } catch (const DataError& error) {
      add({DataProblem::Kind::kShard, error.what()});
      return std::nullopt;
    } catch (const UsageError&) {
      auto flat = paths.size() == 1 ? open_flat_folder(paths[0], files_) : std::nullopt;
      if (!flat) throw;
      return flat;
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
        ++report_.formats[name_of(finding.format)];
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

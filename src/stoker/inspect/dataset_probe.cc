#include "stoker/inspect/dataset_probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>

#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/folder_survey.h"
#include "stoker/dataset/pack/pack_reader.h"
#include "stoker/dataset/tar/tar_samples.h"
#include "stoker/storage/open_files.h"
#include "stoker/storage/path.h"
#include "stoker/storage/path_pattern.h"
#include "stoker/storage/tar_reader.h"
#include "stoker/text/humanize.h"
#include "stoker/text/sentences.h"
#include "stoker/text/text.h"

namespace stoker::inspect {
namespace {

constexpr uint64_t kEnoughImages = 50'000;
// A folder without images is given up after this many times the limit.
constexpr int kLongestSearch = 4;

bool is_gzip_name(const std::string& path) {
  const std::string name = lower_case(path);
  return name.ends_with(".tgz") || name.ends_with(".tar.gz");
}

// When to stop looking.
class Search {
 public:
  explicit Search(std::chrono::nanoseconds limit) : limit_(limit) {}

  bool is_over(uint64_t found) const {
    const Clock::duration spent = Clock::now() - started_;
    if (found == 0) return spent > std::max<Clock::duration>(kLongestSearch * limit_, kLeast);
    return found >= kEnoughImages || spent > limit_;
  }

 private:
  static constexpr std::chrono::seconds kLeast{5};

  const Clock::time_point started_ = Clock::now();
  const std::chrono::nanoseconds limit_;
};

struct TarPlace {
  uint64_t tar = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Some members of tars.
class ProbedTars final : public SampleStore, public ShardFiles {
 public:
  ProbedTars(std::vector<std::string> tars, std::vector<TarPlace> places, ReadOnlyFileSystem& files)
      : tars_(std::move(tars)),
        places_(std::move(places)),
        open_(tars_.size(), [this, &files](size_t tar) { return files.open(tars_[tar]); }) {}

  uint64_t size() const override { return places_.size(); }
  std::string relative_path(uint64_t index) const override { return name(index); }
  std::string name(uint64_t index) const override {
    const TarPlace& place = places_[index];
    return fmt::format("The image at byte {} of {}", place.offset, printable(tars_[place.tar]));
  }

  void read(uint64_t index, Field /*field*/, Bytes& out) const override {
    const TarPlace& place = places_[index];
    out.reset(place.size);
    out.resize(read_span(place.tar, place.offset, out.span()));
  }
  bool reads_are_cheap() const override { return open_.all_fit(); }
  std::optional<Extent> extent(uint64_t index, Field /*field*/) const override {
    const TarPlace& place = places_[index];
    return Extent{this, place.tar, place.offset, place.size};
  }
  size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const override {
    return open_.read(shard, offset, out);
  }

 private:
  std::vector<std::string> tars_;
  std::vector<TarPlace> places_;
  OpenFiles open_;
};

DatasetProbe probe_tars(std::vector<std::string> tars, const Search& search,
                        ReadOnlyFileSystem& files) {
  std::vector<TarPlace> places;
  double tars_seen = 0;
  for (uint64_t tar = 0; tar < tars.size() && !search.is_over(places.size()); ++tar) {
    if (is_gzip_name(tars[tar])) {
      throw UsageError(fmt::format(
          "{} is compressed, so it cannot be read in place. Pack it with `stoker pack`, and "
          "measure the pack.",
          printable(tars[tar])));
    }
    const auto file = files.open(tars[tar]);
    TarReader reader(*file, tars[tar]);
    double part = 1;
    while (const std::optional<TarMember> member = reader.next()) {
      if (member->kind != MemberKind::kFile || member->size > kMaxFieldBytes) continue;
      if (looks_like_image(member->name)) places.push_back({tar, member->offset, member->size});
      if (!search.is_over(places.size())) continue;
      part = ratio(static_cast<double>(member->offset + member->size),
                   static_cast<double>(file->size()));
      break;
    }
    tars_seen += part;
  }
  if (places.empty()) {
    throw UsageError(
        fmt::format("Found no image in {}. Name tars whose members end in .jpg, .png "
                    "or the like.",
                    printable(tars[0])));
  }
  const double samples =
      static_cast<double>(places.size()) * ratio(static_cast<double>(tars.size()), tars_seen);
  std::string place = tars[0];
  return {Setup::Data::kTars,
          std::make_shared<const ProbedTars>(std::move(tars), std::move(places), files),
          static_cast<uint64_t>(std::llround(samples)), std::move(place)};
}

DatasetProbe probe_pack(const std::string& path, ReadOnlyFileSystem& files) {
  const Pack pack = open_pack(path, files);
  if (pack.store->size() == 0) throw UsageError(printable(path) + " is an empty pack.");
  return {Setup::Data::kPack, pack.store, pack.store->size(), path, pack.shrunk_to};
}

// Does not use ReadOnlyFileSystem::list(), which cannot stop halfway through a folder of millions.
DatasetProbe probe_folder(const std::string& root, std::chrono::nanoseconds limit,
                          ReadOnlyFileSystem& files) {
  namespace fs = std::filesystem;
  const Search search(limit);
  NameTable images;
  std::vector<FolderEntry> in_root;  // all but the images
  std::optional<FolderSurvey> survey;
  std::deque<std::string> folders = {""};
  double folders_with_images = 0;
  for (; !folders.empty() && (!survey || !search.is_over(images.size())); folders.pop_front()) {
    const std::string& folder = folders.front();
    const uint64_t before = images.size();
    std::error_code error;
    for (fs::directory_iterator entry(join_path(root, folder), error);
         !error && entry != fs::directory_iterator(); entry.increment(error)) {
      const std::string name = entry->path().filename();
      const std::string path = folder.empty() ? name : join_path(folder, name);
      std::error_code ignored;
      if (looks_like_image(name)) {
        images.add(path);
      } else {
        const FileKind kind = entry->is_directory(ignored) ? FileKind::kFolder : FileKind::kFile;
        if (kind == FileKind::kFolder && !name.starts_with('.')) folders.push_back(path);
        if (!survey) in_root.push_back({name, kind});
      }
      if (search.is_over(images.size())) break;
    }
    if (error && folder.empty()) {
      throw IoError(error.value(),
                    fmt::format("Cannot list {}: {}.", printable(root), error.message()));
    }
    if (!survey) {
      survey.emplace(files, root, in_root);
      if (survey->is_pack) return probe_pack(root, files);
      if (!survey->tars.empty()) images = {};  // Only those in subfolders count from here on.
    }
    folders_with_images += images.size() > before ? 1 : 0;
  }
  if (survey->kind([&] { return images.size() > 0; }) == DatasetKind::kTars) {
    return probe_tars(survey->tars, Search(limit), files);
  }
  if (images.size() == 0) {
    throw UsageError(fmt::format("Found no image in {}. Name a folder of images, a pack, or tars.",
                                 printable(root)));
  }
  const double samples = static_cast<double>(images.size()) *
                         (1 + static_cast<double>(folders.size()) / folders_with_images);
  return {Setup::Data::kFolder, std::make_shared<const FileStore>(root, std::move(images), files),
          static_cast<uint64_t>(std::llround(samples)), root};
}

}  // namespace

DatasetProbe probe_dataset(const std::string& path, std::chrono::nanoseconds limit,
                           ReadOnlyFileSystem& files) {
  const std::string place = absolute_path(path);
  if (files.status(place).kind == FileKind::kFolder) return probe_folder(place, limit, files);
  return probe_tars(paths_named_by(files, path), Search(limit), files);
}

}  // namespace stoker::inspect

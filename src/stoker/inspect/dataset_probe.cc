#include "stoker/inspect/dataset_probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <functional>

#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/folder_survey.h"
#include "stoker/dataset/open_images.h"
#include "stoker/dataset/record/field_numbers.h"
#include "stoker/dataset/record/record_store.h"
#include "stoker/dataset/shard/shard_table.h"
#include "stoker/dataset/shard/table_cells.h"
#include "stoker/storage/path.h"
#include "stoker/storage/path_pattern.h"
#include "stoker/storage/tar_reader.h"
#include "stoker/storage/url_files.h"
#include "stoker/text/humanize.h"
#include "stoker/text/strings.h"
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

// Indexes the first members of the tars, and estimates the rest from how far that got.
DatasetProbe probe_tars(const std::vector<std::string>& paths, const Search& search,
                        ReadOnlyFileSystem& files) {
  std::vector<IndexedShard> tars;
  uint64_t images = 0;
  double tars_seen = 0;
  for (const std::string& path : paths) {
    if (search.is_over(images)) break;
    if (is_gzip_name(path)) {
      throw UsageError(fmt::format(
          "{} is compressed, so it cannot be read in place. Pack it with `stoker pack`, and "
          "measure the pack.",
          printable(path)));
    }
    const auto file = files.open(path);
    TarReader reader(*file, path);
    MemberList& list = tars.emplace_back(IndexedShard{path, file->stamp(), {}}).index.members;
    FieldNumbers numbers;
    double part = 1;
    while (const std::optional<TarMember> member = reader.next()) {
      if (member->kind != MemberKind::kFile || member->size > kMaxFieldBytes) continue;
      if (looks_like_image(member->name)) {
        const size_t dot = member->name.rfind('.');
        const uint16_t field = numbers.add_member(member->name.substr(dot + 1), printable(path));
        list.listed.push_back(ListedMember::of(field, member->offset, member->size));
        list.keys.add(member->name.substr(0, dot));
        list.end_row();
        ++images;
      }
      if (!search.is_over(images)) continue;
      part = ratio(static_cast<double>(member->offset + member->size),
                   static_cast<double>(file->size()));
      break;
    }
    list.field_infos = numbers.fields();
    tars_seen += part;
  }
  if (images == 0) {
    throw UsageError(
        fmt::format("Found no image in {}. Name tars whose members end in .jpg, .png "
                    "or the like.",
                    printable(paths[0])));
  }
  const double samples =
      static_cast<double>(images) * ratio(static_cast<double>(paths.size()), tars_seen);
  const RecordStore records(make_shard_table(std::move(tars), {}, files), {});
  return {Setup::Data::kTars, records.first_images(), static_cast<uint64_t>(std::llround(samples)),
          paths[0]};
}

// A pack, or one table. `shards` is the number of such that the dataset has.
DatasetProbe probe_whole(const std::string& path, uint64_t shards, FileSystem& files) {
  const OpenedImages opened = open_images(
      {path}, {.fields = {.has_labels = false, .use = FieldChoice::Use::kWhole}}, files);
  const auto images = dynamic_cast<const RecordStore&>(*opened.store).first_images();
  return {opened.kind == DatasetKind::kPack ? Setup::Data::kPack : Setup::Data::kTars, images,
          shards * images->size(), path, opened.shrunk_to};
}

DatasetProbe probe_shards(const std::vector<std::string>& paths, const Search& search,
                          FileSystem& files) {
  if (is_named_as_table(paths[0])) return probe_whole(paths[0], paths.size(), files);
  return probe_tars(paths, search, files);
}

// Unlike ReadOnlyFileSystem::list(), it can stop halfway through a folder of millions: when `visit`
// returns false. It does not ask whether a name that looks like an image's is a folder's.
std::error_code visit_folder(const std::string& folder,
                             const std::function<bool(FolderEntry)>& visit) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (is_url(folder)) {
    visit_url_folder(folder, visit);
    return error;
  }
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    std::error_code ignored;
    const bool is_folder = !looks_like_image(name) && entry->is_directory(ignored);
    if (!visit({std::move(name), is_folder ? FileKind::kFolder : FileKind::kFile})) break;
  }
  return error;
}

DatasetProbe probe_folder(const std::string& root, std::chrono::nanoseconds limit,
                          FileSystem& files) {
  const Search search(limit);
  NameTable images;
  std::vector<FolderEntry> in_root;  // all but the images
  std::optional<FolderSurvey> survey;
  std::deque<std::string> folders = {""};
  double folders_with_images = 0;
  for (; !folders.empty() && (!survey || !search.is_over(images.size())); folders.pop_front()) {
    const std::string& folder = folders.front();
    const uint64_t before = images.size();
    const auto visit = [&](FolderEntry entry) {
      const std::string path = folder.empty() ? entry.name : join_path(folder, entry.name);
      if (entry.kind == FileKind::kFile && looks_like_image(entry.name)) {
        images.add(path);
      } else {
        if (entry.kind == FileKind::kFolder && !entry.name.starts_with('.'))
          folders.push_back(path);
        if (!survey) in_root.push_back(std::move(entry));
      }
      return !search.is_over(images.size());
    };
    const std::error_code error = visit_folder(join_path(root, folder), visit);
    if (error && folder.empty()) throw IoError::cannot(error.value(), "list " + printable(root));
    if (!survey) {
      survey.emplace(files, root, in_root);
      if (survey->is_pack) return probe_whole(root, 1, files);
      if (!survey->tars.empty()) images = {};  // Only those in subfolders count from here on.
    }
    folders_with_images += images.size() > before ? 1 : 0;
  }
  if (survey->kind([&] { return images.size() > 0; }) != DatasetKind::kFolder) {
    return probe_shards(survey->shards(), Search(limit), files);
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
                           FileSystem& files) {
  const std::string place = absolute_path(path);
  const std::vector<std::string> named = paths_named_by(files, path);
  if (named[0] == place && is_unlisted_pack(files, place)) return probe_whole(place, 1, files);
  if (named[0] == place && files.status(place).kind == FileKind::kFolder) {
    return probe_folder(place, limit, files);
  }
  return probe_shards(named, Search(limit), files);
}

}  // namespace stoker::inspect

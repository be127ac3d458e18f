#include "stoker/dataset/record/folder_records.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/folder/folder_walk.h"
#include "stoker/dataset/record/field_numbers.h"
#include "stoker/os/parallel.h"
#include "stoker/storage/path.h"
#include "stoker/storage/read_allowance.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr int kFoldersAtOnce = 64;

class FolderTable final : public RecordTable {
 public:
  // `starts` has the place of each row's first file, and then the count of files.
  FolderTable(FileStore files, Fields fields, std::vector<uint16_t> field_of_file,
              std::vector<uint64_t> starts)
      : files_(std::move(files)),
        fields_(std::move(fields)),
        field_of_file_(std::move(field_of_file)),
        starts_(std::move(starts)) {}

  uint64_t size() const override { return starts_.size() - 1; }
  const Fields& fields() const override { return fields_; }

  std::string key(uint64_t row) const override {
    const std::string_view path = files_.names()[starts_[row]];
    const size_t ending = fields_[field_of_file_[starts_[row]]].spelling.size() + 1;
    return std::string(path.substr(0, path.size() - ending));
  }

  void members(uint64_t row, Members& out) const override {
    out.clear();
    for (uint64_t file = starts_[row]; file < starts_[row + 1]; ++file) {
      out.push_back({field_of_file_[file], file});
    }
  }

  std::string name(uint64_t row, const Member* member) const override {
    return files_.name(member != nullptr ? member->number : starts_[row]);
  }
  std::string repair_hint(uint64_t row) const override { return files_.repair_hint(starts_[row]); }
  void begin_pass() const override { files_.begin_pass(); }
  bool reads_are_cheap() const override { return false; }

  void read(uint64_t /*row*/, const Member& member, Bytes& out) const override {
    files_.read(member.number, out);
  }

  uint64_t cache_key(uint64_t row) const override { return files_.key(starts_[row]); }
  bool versions_are_remote() const override { return files_.versions_are_remote(); }
  std::optional<uint64_t> version(uint64_t /*row*/, const Member& member) const override {
    return files_.version(member.number);
  }
  std::optional<uint64_t> read_version(uint64_t /*row*/, const Member& member,
                                       Bytes& out) const override {
    return files_.read_version(member.number, out);
  }

 private:
  const FileStore files_;
  const Fields fields_;
  const std::vector<uint16_t> field_of_file_;
  const std::vector<uint64_t> starts_;
};

struct WalkedFolder {
  std::string path;             // relative to the root
  std::vector<FileId> parents;  // of a link, which must lead to none of them
  std::vector<std::string> files = {};
  std::vector<WalkedFolder> folders = {};
  std::vector<std::string> others = {};
};

void read_folder(WalkedFolder& folder, const std::string& root, ReadOnlyFileSystem& files) {
  const std::string place = folder.path.empty() ? root : join_path(root, folder.path);
  for (const FolderEntry& entry : files.list(place)) {
    std::string path = folder.path.empty() ? entry.name : join_path(folder.path, entry.name);
    if (is_ignored_member(path)) continue;
    FileKind kind = entry.kind;
    std::vector<FileId> parents = folder.parents;
    if (kind == FileKind::kLink || kind == FileKind::kUnknown) {
      const FileStatus status = files.status(join_path(root, path));
      kind = status.kind;
      if (kind == FileKind::kFolder) {
        const std::vector<FileId> above = folder_and_parents(files, place);
        parents.insert(parents.end(), above.begin(), above.end());
        if (std::ranges::find(parents, status.id) != parents.end()) kind = FileKind::kOther;
      }
    }
    if (kind == FileKind::kFolder) {
      folder.folders.push_back({std::move(path), std::move(parents)});
    } else {
      // A broken link stays a member, so that reading it tells what is missing.
      (kind == FileKind::kOther ? folder.others : folder.files).push_back(std::move(path));
    }
  }
}

// The relative paths of all files. What is neither a file nor a folder goes to `others`.
std::vector<std::string> walk_files(const std::string& root, ReadOnlyFileSystem& files,
                                    const std::function<void()>& poll,
                                    std::vector<std::string>& others) {
  std::vector<std::string> paths;
  for (std::vector<WalkedFolder> waiting(1); !waiting.empty();) {
    poll();
    const auto threads = static_cast<size_t>(affordable_threads(kFoldersAtOnce));
    const auto first = waiting.end() - static_cast<ptrdiff_t>(std::min(waiting.size(), threads));
    std::vector<WalkedFolder> round(std::make_move_iterator(first),
                                    std::make_move_iterator(waiting.end()));
    waiting.erase(first, waiting.end());
    for_each_in_parallel(round.size(), round.size(),
                         [&](size_t i) { read_folder(round[i], root, files); });
    for (WalkedFolder& folder : round) {
      std::ranges::move(folder.files, std::back_inserter(paths));
      std::ranges::move(folder.others, std::back_inserter(others));
      std::ranges::move(folder.folders, std::back_inserter(waiting));
    }
  }
  return paths;
}

struct KeyedFile {
  std::string_view key;
  std::string_view path;
};

// What the files are whose names are one stem and an extension.
struct Stem {
  bool has_image = false;
  bool has_other = false;
  std::string_view key = {};
};

using Stems = std::unordered_map<std::string_view, Stem>;

// For "a.mask" that is "a", if another file has that stem. "a.1" has none but itself.
std::string_view shortest_stem_of(std::string_view stem, const Stems& stems) {
  for (size_t dot = stem.find('.', stem.rfind('/') + 1); dot != std::string_view::npos;
       dot = stem.find('.', dot + 1)) {
    const bool is_number = dot + 1 < stem.size() && stem[dot + 1] >= '0' && stem[dot + 1] <= '9';
    if (!is_number && stems.contains(stem.substr(0, dot))) return stem.substr(0, dot);
  }
  return stem;
}

// Beside "St.jpg", "St.Louis.jpg" is a photograph of its own. An image is a field of another only
// if it has no caption or the like itself, and other samples have that field too.
void choose_keys(Stems& stems) {
  std::unordered_map<std::string_view, uint64_t> uses;  // of each ending, such as ".mask"
  uint64_t samples = 0;
  for (auto& [name, stem] : stems) {
    stem.key = shortest_stem_of(name, stems);
    if (stem.has_image) ++(stem.key == name ? samples : uses[name.substr(stem.key.size())]);
  }
  for (auto& [name, stem] : stems) {
    if (stem.key == name || !stem.has_image || !stems.at(stem.key).has_image) continue;
    const bool is_common = uses[name.substr(stem.key.size())] >= std::min<uint64_t>(2, samples);
    if (stem.has_other || !is_common) stem.key = name;
  }
}

// Sorted. Files without an extension go to `others`.
std::vector<KeyedFile> keyed_files(const std::vector<std::string>& paths,
                                   std::vector<std::string>& others) {
  std::vector<KeyedFile> keyed;
  Stems stems;
  for (const std::string_view path : paths) {
    const size_t dot = path.find_last_of("./");
    if (dot == std::string_view::npos || path[dot] == '/') {
      others.emplace_back(path);
      continue;
    }
    keyed.push_back({path.substr(0, dot), path});
    Stem& stem = stems[keyed.back().key];
    (looks_like_image(path) ? stem.has_image : stem.has_other) = true;
  }
  choose_keys(stems);
  for (KeyedFile& file : keyed) file.key = stems.at(file.key).key;
  std::ranges::sort(keyed, [](const KeyedFile& a, const KeyedFile& b) {
    return a.key == b.key ? comes_before(a.path, b.path) : comes_before(a.key, b.key);
  });
  return keyed;
}

}  // namespace

FolderRecords list_records(const std::string& root, ReadOnlyFileSystem& files,
                           const std::function<void()>& poll) {
  std::vector<std::string> others;
  const std::vector<std::string> paths = walk_files(root, files, poll, others);
  const std::vector<KeyedFile> keyed = keyed_files(paths, others);
  const auto is_image = [](const KeyedFile& file) { return looks_like_image(file.path); };
  const bool has_images = std::ranges::any_of(keyed, is_image);

  FolderRecords result;
  result.is_flat = has_images;
  const std::string place = printable(root);
  FieldNumbers numbers;
  NameTable names;
  std::vector<uint16_t> field_of_file;
  std::vector<uint64_t> starts = {0};
  for (auto first = keyed.begin(); first != keyed.end();) {
    const auto is_other = [&](const KeyedFile& file) { return file.key != first->key; };
    const auto end = std::find_if(first, keyed.end(), is_other);
    const bool is_sample = !has_images || std::any_of(first, end, is_image);
    if (is_sample && first->key.find('/') != std::string_view::npos) result.is_flat = false;
    for (; first != end; ++first) {
      if (!is_sample) {
        others.emplace_back(first->path);
        continue;
      }
      names.add(first->path);
      field_of_file.push_back(numbers.add_member(first->path.substr(first->key.size() + 1), place));
    }
    if (is_sample) starts.push_back(names.size());
  }
  std::ranges::sort(others);
  for (const std::string& path : others) result.left_out.add(path);
  result.table = std::make_shared<const FolderTable>(FileStore(root, std::move(names), files),
                                                     numbers.fields(), std::move(field_of_file),
                                                     std::move(starts));
  return result;
}

}  // namespace stoker

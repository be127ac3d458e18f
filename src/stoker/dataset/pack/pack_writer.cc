#include "stoker/dataset/pack/pack_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "stoker/base/clock.h"
#include "stoker/base/hash.h"
#include "stoker/base/version.h"
#include "stoker/dataset/pack/distributed_pack.h"
#include "stoker/dataset/pack/pack_encoder.h"
#include "stoker/dataset/pack/pack_folder.h"
#include "stoker/dataset/pack/pack_index.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/dataset/store/identity.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/path.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

void check_arguments(const SampleStore& store, const Labels& labels,
                     const std::vector<std::string>& classes, const PackOptions& options) {
  if (store.size() == 0) throw UsageError("There are no images to pack.");
  if (labels.size() != store.size()) {
    throw UsageError(
        fmt::format("Cannot pack {} images with {} labels.", store.size(), labels.size()));
  }
  if (options.contents.has_label_table && !labels_fit_classes(labels, classes.size())) {
    throw UsageError(fmt::format("With {0} class names, each label must be an int64 from 0 to {1}.",
                                 classes.size(), classes.size() - 1));
  }
  if (const uint64_t least = divide_up(store.size(), kMaxShards); options.shard_samples < least) {
    throw UsageError(fmt::format(
        "A shard of this pack must hold {} or more samples, not {}: a pack has at most {} shards.",
        least, options.shard_samples, kMaxShards));
  }
  if (options.threads < 0 || options.readers < 1) {
    throw UsageError(fmt::format("Cannot pack on {} threads with {} readers.", options.threads,
                                 options.readers));
  }
  const PackEncoding& encoding = options.encoding;
  if (encoding.short_side < 0 || encoding.quality < 1 || encoding.quality > 100) {
    throw UsageError(fmt::format(
        "Cannot shrink to a short side of {} at quality {}. The side must be 1 or more, and the "
        "quality from 1 to 100.",
        encoding.short_side, encoding.quality));
  }
  if (encoding.keep_original && encoding.short_side > 0) {
    throw UsageError("Images cannot both keep their original bytes and be shrunk. Choose one.");
  }
  if (options.share.rank < 0 || options.share.rank >= options.share.world_size) {
    throw UsageError(
        fmt::format("There is no rank {} of {}.", options.share.rank, options.share.world_size));
  }
}

void check_shrinking(const PackSource& source, const PackOptions& options) {
  if (options.encoding.short_side == 0 || !source.has_doubtful_images()) return;
  throw UsageError(fmt::format(
      "Some samples have several images, and shrinking would spoil a mask. Name the one to shrink "
      "with --image-field (image_field= of Shards). The fields are {}.",
      list_of_fields(source.fields())));
}

// A table that means nothing takes one byte for each sample.
Labels stored_labels(const Labels& labels, const PackContents& contents) {
  if (contents.has_label_table) return labels;
  Bytes zeros(labels.size());
  std::ranges::fill(zeros.span(), 0);
  return {DType::kUint8, {}, std::move(zeros)};
}

// For each shard, a hash of all that decides its bytes but the images' content.
std::vector<uint64_t> plans_of(const PackIndex& index, const PackSource& source,
                               const PackOptions& options) {
  const PackEncoding& encoding = options.encoding;
  const Labels& labels = index.labels;
  std::string common =
      fmt::format("{} {} {} {} {} {}", version(), encoding.keep_original, encoding.short_side,
                  encoding.quality, name_of(labels.dtype()), labels.shape().size());
  for (const FieldInfo& field : source.fields()) {
    common += fmt::format(" {} {} {}", field.spelling, name_of(field.type), field.is_column);
  }
  common += source.contents().image_field;
  const std::vector<std::string>& other_labels = source.contents().labels;
  std::vector<uint64_t> plans;
  for (uint64_t first = 0; first < labels.size(); first += options.shard_samples) {
    Hasher hasher;
    hasher.add(as_bytes(common));
    for (uint64_t i = first; i < std::min(first + options.shard_samples, labels.size()); ++i) {
      hasher.add(i);
      hasher.add(as_bytes(index.paths[i]));
      hasher.add(labels.row(i));
      if (!other_labels.empty()) hasher.add(hash64(as_bytes(other_labels[i])));
    }
    plans.push_back(hasher.finish());
  }
  return plans;
}

// All but what the shards tell.
PackManifest planned_manifest(const PackIndex& index, const PackSource& source,
                              const std::vector<std::string>& classes, const PackOptions& options) {
  PackManifest manifest;
  manifest.samples = index.labels.size();
  manifest.shard_samples = options.shard_samples;
  manifest.identity = identity_of(index.paths, index.labels);
  manifest.classes = classes;
  manifest.encoding = options.encoding;
  if (options.encoding.short_side == 0) manifest.encoding.quality = PackEncoding().quality;
  manifest.shrunk_to = options.source_short_side;
  if (source.fields().empty()) return manifest;
  manifest.fields = source.fields();
  manifest.image_field = source.contents().image_field;
  manifest.label_field = source.contents().label_field;
  manifest.has_label_table = source.contents().has_label_table;
  return manifest;
}

[[noreturn]] void refuse_bad_files(const PackReport& report, const PackOptions& options) {
  std::string list;
  if (!options.on_bad_file) {
    for (const std::string& problem : report.problems) list.append(problem).append("\n");
  }
  const std::string advice =
      report.unreadable == 0
          ? "Replace or remove them, or keep their places with --keep-bad (keep_bad=True)"
          : fmt::format("{} of them could not be read at all. Mend that", report.unreadable);
  throw BadFilesError(
      fmt::format("{}{} of {} files cannot be packed, so the pack is unfinished. {}, and pack "
                  "again: shards that do not change are kept.",
                  list, report.bad_files, report.samples, advice));
}

// False if another rank was quicker.
bool commit(PackFolder& folder, const PackIndex& index, PackManifest& manifest,
            const PackOptions& options, const PackReport& report) {
  const Clock::time_point began = Clock::now();
  while (true) {
    const std::unique_ptr<FileLock> claim = folder.try_claim_commit();
    if (folder.is_whole()) return false;
    if (claim || Clock::now() - began > options.patience) {
      folder.commit(index, manifest);
      return true;
    }
    if (options.on_progress) options.on_progress(report);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

// False if another rank completed the pack.
bool complete(std::shared_ptr<const PackSource> source, PackIndex& index, PackManifest manifest,
              const PackOptions& options, PackFolder& folder, PackReport& report) {
  if (options.share.rank == 0) {
    if (const auto claim = folder.try_claim_commit()) {
      report.outdated_shards = folder.remove_outdated();
    }
  }
  std::optional<std::vector<PackReceipt>> receipts =
      finish_shards(std::move(source), index.labels, options, folder, report);
  if (!receipts) return false;

  index.entries.reserve(manifest.samples);
  report.pack_bytes = 0;
  for (PackReceipt& stored : *receipts) {
    const PackReceipt receipt = std::move(stored);
    index.entries.insert(index.entries.end(), receipt.entries.begin(), receipt.entries.end());
    report.problems.insert(report.problems.end(), receipt.problems.begin(), receipt.problems.end());
    report.pack_bytes += receipt.shard.size;
    manifest.shards.push_back(receipt.shard);
  }
  if ((options.keep_bad ? report.unreadable : report.bad_files) > 0) {
    refuse_bad_files(report, options);
  }
  manifest.bad_samples = report.bad_files;
  manifest.members = index.entries.size();
  if (report.shrunk > 0) manifest.shrunk_to = options.encoding.short_side;
  report.shrunk_to = manifest.shrunk_to;
  if (!commit(folder, index, manifest, options, report)) return false;
  report.pack_bytes += manifest.index.size + encode_manifest(manifest).size();
  return true;
}

// Throws unless the pack that is there is the planned one.
PackManifest adopt(FileSystem& files, const std::string& path, const PackManifest& plan,
                   const PackOptions& options, PackReport& report) {
  PackManifest found = read_manifest(files, join_path(path, kManifestName));
  if (found.identity != plan.identity || found.shard_samples != plan.shard_samples ||
      found.classes != plan.classes || found.encoding != plan.encoding ||
      found.fields != plan.fields || found.image_field != plan.image_field ||
      found.label_field != plan.label_field || (found.bad_samples > 0 && !options.keep_bad)) {
    throw UsageError(
        fmt::format("{} holds a pack already, of other samples or options. Remove it, or choose "
                    "another folder.",
                    printable(path)));
  }
  report.found_whole = true;
  report.shrunk_to = found.shrunk_to;
  report.samples = found.samples;
  report.bad_files = found.bad_samples;
  report.shards = found.shards.size();
  report.pack_bytes = found.index.size + encode_manifest(found).size();
  for (const FileRecord& shard : found.shards) report.pack_bytes += shard.size;
  return found;
}

// Throws if the pack was made of other images under the same paths. A pack's bytes must not depend
// on its sources' times, so only encoding each image again can tell.
void compare_images(const std::shared_ptr<const PackSource>& source,
                    const std::vector<PackEntry>& entries, const std::string& path,
                    const PackOptions& options, PackReport report) {
  PackEncoder encoder = encoder_for(source, options);
  encoder.request(0, source->size(), /*stamps_only=*/false);
  auto next = entries.begin();
  for (uint64_t i = 0; i < source->size(); ++i) {
    report.samples = i;
    std::optional<EncodedSample> sample;
    while (!sample) {
      sample = encoder.next(std::chrono::milliseconds(100));
      if (options.on_progress) options.on_progress(report);
    }
    if (sample->is_unreadable) throw BadFilesError(sample->most_changed().problem);
    const auto first = next;
    next = std::find_if(first + 1, entries.end(), std::mem_fn(&PackEntry::begins_sample));
    const auto is_same = [](const PackEntry& kept, const PackMember& now) {
      return now.entry.checksum == kept.checksum && now.entry.orientation == kept.orientation &&
             now.entry.flags == kept.flags;
    };
    if (std::equal(first, next, sample->members.begin(), sample->members.end(), is_same)) continue;
    throw UsageError(
        fmt::format("{} holds a pack already, with another image in place of {}. Remove it, or "
                    "choose another folder.",
                    printable(path), source->store().name(i)));
  }
}

std::string advice_on(const IoError& error, const PackReport& report, uint64_t samples) {
  std::string advice;
  if (error.error_number() == ENOSPC || error.error_number() == EDQUOT) {
    advice = "\nThe disk is full. Free some space, or choose another place for the pack";
    if (report.samples > 0) {
      advice += fmt::format(": going by {} of {} samples, it needs about {}", report.samples,
                            samples, format_bytes(report.pack_bytes / report.samples * samples));
    }
    advice += '.';
  }
  if (report.shards > 0) advice += "\nFinished shards are kept: pack again to go on from them.";
  return advice;
}

}  // namespace

PackReport write_pack(std::shared_ptr<const SampleStore> store, const Labels& labels,
                      const std::vector<std::string>& classes, const std::string& path,
                      const PackOptions& options, FileSystem& files) {
  check_arguments(*store, labels, classes, options);
  store->begin_pass();
  auto source = std::make_shared<const PackSource>(std::move(store), labels, options.contents);
  check_shrinking(*source, options);
  PackIndex index{{}, stored_labels(labels, options.contents), source->names()};
  const PackManifest plan = planned_manifest(index, *source, classes, options);
  PackReport report;
  report.fields = list_of_fields(source->fields());
  try {
    PackFolder folder(files, path, options.share, plans_of(index, *source, options));
    if (folder.is_whole()) {
      const PackManifest found = adopt(files, path, plan, options, report);
      compare_images(source, read_index(files, join_path(path, kIndexName), found).entries, path,
                     options, report);
      return report;
    }
    try {
      if (complete(std::move(source), index, plan, options, folder, report)) return report;
    } catch (const IoError&) {
      // The rank that completes the pack removes the files that the others work with.
      if (!options.share.is_split() || !folder.is_whole()) throw;
    }
    adopt(files, path, plan, options, report);
    return report;
  } catch (const IoError& error) {
    throw IoError(error.error_number(), error.what() + advice_on(error, report, labels.size()));
  }
}

}  // namespace stoker

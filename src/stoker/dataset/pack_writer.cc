#include "stoker/dataset/pack_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>

#include "stoker/base/cpu_count.h"
#include "stoker/dataset/identity.h"
#include "stoker/dataset/label_member.h"
#include "stoker/dataset/pack_encoder.h"
#include "stoker/dataset/pack_folder.h"
#include "stoker/dataset/pack_index.h"
#include "stoker/dataset/pack_manifest.h"
#include "stoker/image/format.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/tar_writer.h"

namespace stoker {
namespace {

void check_arguments(const ImageStore& store, const Labels& labels,
                     const std::vector<std::string>& classes, const PackOptions& options) {
  if (store.size() == 0) throw UsageError("There are no images to pack.");
  if (labels.size() != store.size()) {
    throw UsageError(
        fmt::format("Cannot pack {} images with {} labels.", store.size(), labels.size()));
  }
  if (!labels_fit_classes(labels, classes.size())) {
    throw UsageError(fmt::format("With {0} class names, each label must be an int64 from 0 to {1}.",
                                 classes.size(), classes.size() - 1));
  }
  if (const uint64_t least = divide_up(store.size(), kMaxShards); options.shard_samples < least) {
    throw UsageError(fmt::format("A shard of this pack must hold {} or more samples, not {}.",
                                 least, options.shard_samples));
  }
  if (options.threads < 0) {
    throw UsageError(fmt::format("Cannot pack on {} threads.", options.threads));
  }
}

// Takes the samples in order, and adds what it writes to the report.
class PackBuilder {
 public:
  PackBuilder(FileSystem& files, const std::string& path, const Labels& labels,
              uint64_t shard_samples, PackReport& report)
      : files_(files), folder_(files, path), index_{{}, labels, {}}, report_(report) {
    manifest_.samples = labels.size();
    manifest_.shard_samples = shard_samples;
    index_.entries.reserve(labels.size());
  }

  void add(const EncodedSample& sample, std::string_view relative_path) {
    const uint64_t number = index_.entries.size();
    if (!shard_) {
      shard_.emplace(files_.create(folder_.path_of(shard_name(manifest_.shards.size()))));
    }
    TarWriter& shard = *shard_;
    const uint64_t size_before = shard.size();
    const auto add_member = [&](std::string_view extension, ByteView content) {
      return shard.add(fmt::format("{:09}.{}", number, extension), content);
    };

    PackEntry entry = sample.entry;
    entry.offset = add_member(extension_of(format_of(sample.member.view())), sample.member.view());
    const LabelMember label = label_member(index_.labels, number);
    add_member(label.extension, as_bytes(label.content));
    index_.entries.push_back(entry);
    index_.paths.add(relative_path);

    const bool is_full =
        (number + 1) % manifest_.shard_samples == 0 || number + 1 == manifest_.samples;
    if (is_full) shard.finish();
    report_.as_tiles += entry.kind == EntryKind::kTiles ? 1 : 0;
    report_.source_bytes += sample.source_size;
    report_.pack_bytes += shard.size() - size_before;
    if (is_full) {
      manifest_.shards.push_back({shard.size(), shard.checksum()});
      ++report_.shards;
      shard_.reset();
    }
  }

  void commit(const std::vector<std::string>& classes) {
    manifest_.classes = classes;
    manifest_.identity = identity_of(index_.paths, index_.labels);
    manifest_.index = write_index(files_, folder_.path_of(kIndexName), index_);
    const std::string text = encode_manifest(manifest_);
    folder_.commit(text);
    report_.pack_bytes += manifest_.index.size + text.size();
  }

 private:
  FileSystem& files_;
  PackFolder folder_;
  std::optional<TarWriter> shard_;  // closed before folder_ removes it
  PackIndex index_;
  PackManifest manifest_;
  PackReport& report_;
};

// After the first bad file it only looks for more.
void add_samples(const ImageStore& store, const PackOptions& options, PackBuilder& builder,
                 PackReport& report) {
  const int threads = options.threads > 0 ? options.threads : process_cpus();
  PackEncoder encoder(store, options.keep_original,
                      static_cast<int>(std::min<uint64_t>(threads, store.size())));
  std::string problems;
  while (report.samples < store.size()) {
    if (const std::optional<EncodedSample> sample = encoder.next(std::chrono::milliseconds(100))) {
      if (!sample->problem.empty()) {
        ++report.bad_files;
        if (options.on_bad_file) {
          options.on_bad_file(sample->problem);
        } else {
          problems.append(sample->problem).append("\n");
        }
      } else if (report.bad_files == 0) {
        builder.add(*sample, store.relative_path(report.samples));
      }
      ++report.samples;
    }
    if (options.on_progress) options.on_progress(report);
  }
  if (report.bad_files > 0) {
    throw BadFilesError(fmt::format(
        "{}{} of {} files cannot be packed, so no pack was written. Replace or remove them, and "
        "pack again.",
        problems, report.bad_files, store.size()));
  }
}

std::string advice_on_full_disk(const PackReport& report, uint64_t samples) {
  std::string advice = "The disk is full. Free some space, or choose another place for the pack";
  if (report.samples == 0) return advice + ".";
  return fmt::format("{}: going by {} of {} samples, it needs about {}.", advice, report.samples,
                     samples, format_bytes(report.pack_bytes / report.samples * samples));
}

}  // namespace

PackReport write_pack(const ImageStore& store, const Labels& labels,
                      const std::vector<std::string>& classes, const std::string& path,
                      const PackOptions& options, FileSystem& files) {
  check_arguments(store, labels, classes, options);
  PackReport report;
  try {
    PackBuilder builder(files, path, labels, options.shard_samples, report);
    add_samples(store, options, builder, report);
    builder.commit(classes);
  } catch (const IoError& error) {
    if (error.error_number() != ENOSPC && error.error_number() != EDQUOT) throw;
    throw IoError(error.error_number(),
                  fmt::format("{}\n{}", error.what(), advice_on_full_disk(report, store.size())));
  }
  return report;
}

}  // namespace stoker

#include "stoker/dataset/pack/shard_writer.h"

#include <fmt/format.h>

#include <utility>

#include "stoker/dataset/tar/label_member.h"

namespace stoker {

ShardWriter::ShardWriter(std::unique_ptr<WritableFile> file, Labels labels, uint64_t first)
    : tar_(std::move(file)), labels_(std::move(labels)), next_(first) {}

PackCounters ShardWriter::add(const EncodedSample& sample) {
  const PackMember& member = sample.member;
  const uint64_t index = next_++;
  const uint64_t size_before = tar_.size();
  const auto add_member = [&](std::string_view extension, ByteView content) {
    return tar_.add(fmt::format("{:09}.{}", index, extension), content);
  };
  receipt_.entries.push_back(member.entry);
  receipt_.entries.back().offset = add_member(extension_of(member), member.content.view());
  const LabelMember label = label_member(labels_, index);
  add_member(label.extension, as_bytes(label.content));

  const auto count = [&member](Conversion kind) { return member.conversion == kind ? 1U : 0U; };
  const PackCounters counters = {.samples = 1,
                                 .as_tiles = count(Conversion::kTiles),
                                 .as_pixels = count(Conversion::kPixels),
                                 .shrunk = count(Conversion::kShrunk),
                                 .bad_files = count(Conversion::kMarked),
                                 .unreadable = sample.is_unreadable ? 1U : 0U,
                                 .source_bytes = sample.source_size,
                                 .pack_bytes = tar_.size() - size_before};
  receipt_.counters.add(counters);
  if (counters.bad_files > 0) receipt_.problems.push_back(member.problem);
  return counters;
}

PackReceipt ShardWriter::finish() {
  tar_.finish();
  receipt_.shard = {tar_.size(), tar_.checksum()};
  receipt_.counters.pack_bytes = tar_.size();
  return std::move(receipt_);
}

}  // namespace stoker

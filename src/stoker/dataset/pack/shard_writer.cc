#include "stoker/dataset/pack/shard_writer.h"

#include <fmt/format.h>

#include <utility>

#include "stoker/dataset/record/label_member.h"

namespace stoker {

ShardWriter::ShardWriter(std::unique_ptr<WritableFile> file, Labels labels, Fields fields,
                         uint64_t first)
    : tar_(std::move(file)), labels_(std::move(labels)), fields_(std::move(fields)), next_(first) {}

PackCounters ShardWriter::add(const EncodedSample& sample) {
  const uint64_t index = next_++;
  const uint64_t size_before = tar_.size();
  const auto add_member = [&](std::string_view ending, ByteView content) {
    return tar_.add(fmt::format("{:09}.{}", index, ending), content);
  };
  for (const PackMember& one : sample.members) {
    const FieldInfo* field = fields_.empty() ? nullptr : &fields_[one.entry.field()];
    receipt_.entries.push_back(one.entry);
    receipt_.entries.back().offset = add_member(ending_of(one, field), one.content.view());
  }
  if (fields_.empty()) {
    const LabelMember label = label_member(labels_, index);
    add_member(label.extension, as_bytes(label.content));
  }

  const PackMember& member = sample.most_changed();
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

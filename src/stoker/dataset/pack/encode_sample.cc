#include "stoker/dataset/pack/encode_sample.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/storage/out_of_resources.h"

namespace stoker {

const PackMember& EncodedSample::most_changed() const {
  return *std::ranges::max_element(members, {}, &PackMember::conversion);
}

size_t EncodedSample::memory() const {
  size_t sum = 0;
  for (const PackMember& member : members) sum += member.content.capacity();
  return sum;
}

SampleEncoding::SampleEncoding(const PackSource& source, uint64_t index)
    : source_(&source), index_(index), origin_(source.sample(index)) {}

bool SampleEncoding::read(bool stamps_only) {
  const auto mark = [this](std::string problem) {
    add(marked_member(std::move(problem)), origin_.fields.at(0));
  };
  try {
    const MemberReader reader(origin_.table, origin_.row, origin_.members);
    const bool has_versions = origin_.table.has_versions();
    // What has no version must not compare equal.
    if (has_versions && stamps_only) {
      sample_.stamp = reader.version().value_or(1);
      return false;
    }
    std::optional<uint64_t> version;
    pieces_ = reader.read(bytes_, has_versions ? &version : nullptr);
    sample_.stamp = version.value_or(2);
    for (const MemberReader::Piece& piece : pieces_) sample_.source_size += piece.size;
    return true;
  } catch (const DataError& error) {
    mark(problem_of(error));
  } catch (const IoError& error) {
    if (is_out_of_resources(error)) {
      throw IoError(error.error_number(), fmt::format("{} Try fewer readers.", error.what()));
    }
    mark(error.what());
    sample_.is_unreadable = true;
  } catch (const std::bad_alloc&) {
    throw OutOfMemory::for_image(source_->store().name(index_));
  }
  return false;
}

void SampleEncoding::encode(const PackEncoding& encoding) {
  for (size_t i = 0; i < origin_.members.size(); ++i) {
    add(encode_member(i, encoding), origin_.fields[i]);
  }
  if (const std::vector<std::string>& labels = source_->contents().labels; !labels.empty()) {
    add(plain_member(as_bytes(labels[index_])), source_->labels_field());
  }
  if (sample_.members.empty()) {
    add(plain_member({}), 0);
    sample_.members[0].entry.kind = EntryKind::kNothing;
  }
  bytes_ = {};
  if (origin_.table.has_versions()) return;
  Hasher hasher;
  for (const PackMember& member : sample_.members) {
    hasher.add(member.entry.checksum + member.entry.orientation);
  }
  sample_.stamp = hasher.finish();
}

PackMember SampleEncoding::encode_member(size_t number, const PackEncoding& encoding) const {
  const RecordTable& table = origin_.table;
  const Member& member = origin_.members[number];
  try {
    const Content content = table.content(
        origin_.row, member, bytes_.view().subspan(pieces_[number].offset, pieces_[number].size));
    if (const FieldType type = table.fields()[member.field].type; type != FieldType::kImage) {
      return field_member(content.bytes, type, [&] { return table.name(origin_.row, &member); });
    }
    // Where the user has named the image, any other is neither shrunk nor held against the sample.
    const bool is_other = !source_->contents().image_field.empty() && !source_->fields().empty() &&
                          origin_.chosen != number;
    PackMember result = image_member(content, table.name(origin_.row, &member),
                                     is_other ? PackEncoding{encoding.keep_original} : encoding,
                                     /*keeps_mode=*/!source_->fields().empty());
    if (is_other && result.conversion == Conversion::kMarked) return plain_member(content.bytes);
    return result;
  } catch (const DataError& error) {
    return marked_member(problem_of(error));
  }
}

void SampleEncoding::add(PackMember member, uint16_t field) {
  member.entry.flags |= static_cast<uint16_t>(field << kFieldShift);
  if (!sample_.members.empty()) member.entry.flags |= kSameSample;
  sample_.members.push_back(std::move(member));
}

}  // namespace stoker

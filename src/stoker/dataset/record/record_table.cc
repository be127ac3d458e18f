#include "stoker/dataset/record/record_table.h"

#include <algorithm>
#include <array>

#include "stoker/base/hash.h"

namespace stoker {
namespace {

// Passing over so many bytes of other fields costs less than a second request does.
constexpr uint64_t kMostUnwantedBytes = uint64_t{64} << 10;

std::optional<Extent> joint_extent(std::span<const Member> members) {
  std::optional<Extent> joint;
  uint64_t wanted = 0;
  for (const Member& member : members) {
    const Extent& own = member.extent;
    if (own.files == nullptr) continue;
    if (own.size > kMaxFieldBytes) return std::nullopt;
    if (!joint) joint = own;
    if (own.files != joint->files || own.shard != joint->shard) return std::nullopt;
    const uint64_t end = std::max(joint->offset + joint->size, own.offset + own.size);
    joint->offset = std::min(joint->offset, own.offset);
    joint->size = end - joint->offset;
    wanted += own.size;
  }
  if (!joint || joint->size > std::min(wanted + kMostUnwantedBytes, kMaxFieldBytes)) {
    return std::nullopt;
  }
  return joint;
}

void add_version(std::optional<uint64_t>& joint, std::optional<uint64_t> more) {
  joint =
      joint && more ? std::optional(hash64(raw_bytes(std::array{*joint, *more}))) : std::nullopt;
}

}  // namespace

MemberReader::MemberReader(const RecordTable& table, uint64_t row, std::span<const Member> members)
    : table_(table), row_(row), members_(members), extent_(joint_extent(members)) {}

std::vector<MemberReader::Piece> MemberReader::read(Bytes& out,
                                                    std::optional<uint64_t>* version) const {
  bool has_extent = false;
  // The table itself reads a lone member, and any member of a shard that ends too soon. It has the
  // words for what goes wrong.
  if (extent_ && members_.size() > 1) {
    out.reset(extent_->size);
    has_extent =
        extent_->files->read_span(extent_->shard, extent_->offset, out.span()) == out.size();
  }
  if (!has_extent) out.reset(0);
  return complete(out, has_extent, version);
}

std::optional<uint64_t> MemberReader::version() const {
  std::optional<uint64_t> joint = 0;
  for (const Member& member : members_) add_version(joint, table_.version(row_, member));
  return joint;
}

std::vector<MemberReader::Piece> MemberReader::complete(Bytes& bytes, bool has_extent,
                                                        std::optional<uint64_t>* version) const {
  std::vector<Piece> pieces;
  pieces.reserve(members_.size());
  if (version != nullptr) *version = 0;
  Bytes alone;
  for (const Member& member : members_) {
    if (has_extent && extent_ && member.extent.files != nullptr) {
      pieces.push_back({member.extent.offset - extent_->offset, member.extent.size});
      if (version != nullptr) add_version(*version, table_.version(row_, member));
      continue;
    }
    const size_t start = bytes.size();
    Bytes& target = start == 0 ? bytes : alone;
    if (version != nullptr) {
      add_version(*version, table_.read_version(row_, member, target));
    } else {
      table_.read(row_, member, target);
    }
    if (start > 0) bytes.append(alone.view());
    pieces.push_back({start, bytes.size() - start});
  }
  return pieces;
}

}  // namespace stoker

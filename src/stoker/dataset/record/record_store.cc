#include "stoker/dataset/record/record_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/record/bundle.h"

namespace stoker {

RecordStore::RecordStore(std::shared_ptr<const RecordTable> table, Selection selection,
                         std::vector<uint64_t> skipped)
    : table_(std::move(table)),
      selection_(std::move(selection)),
      any_image_(FieldRanks::for_any_image(table_->fields())),
      samples_before_(std::move(skipped)) {
  for (size_t i = 0; i < samples_before_.size(); ++i) samples_before_[i] -= i;
}

uint64_t RecordStore::row_of(uint64_t index) const {
  return index + static_cast<uint64_t>(std::ranges::upper_bound(samples_before_, index) -
                                       samples_before_.begin());
}

Members RecordStore::members(uint64_t index) const {
  const uint64_t row = row_of(index);
  Members all;
  table_->members(row, all);
  if (!selection_.image && !selection_.label) {
    std::erase_if(all, [this](const Member& member) { return !selects(member.field); });
    return all;
  }
  const auto chosen = [&](const FieldRanks& ranks, std::string_view role) {
    if (const Member* member = ranks.pick(all)) return *member;
    throw DataError(fmt::format("{} has no {}.", table_->name(row, nullptr), role));
  };
  Members result;
  if (selection_.image) result.push_back(chosen(*selection_.image, "image"));
  if (selection_.label) result.push_back(chosen(*selection_.label, "label"));
  return result;
}

std::shared_ptr<const RecordStore> RecordStore::first_images() const {
  return with({.image = any_image_});
}

std::shared_ptr<const RecordStore> RecordStore::labels_alone() const {
  return with({.label = selection_.label});
}

std::shared_ptr<const RecordStore> RecordStore::with(Selection selection) const {
  std::vector<uint64_t> skipped = samples_before_;
  for (size_t i = 0; i < skipped.size(); ++i) skipped[i] += i;
  return std::make_shared<const RecordStore>(table_, std::move(selection), std::move(skipped));
}

// The member by which users know a sample: its image, if it has one.
std::optional<Member> RecordStore::namesake(uint64_t row) const {
  Members all;
  table_->members(row, all);
  const Member* image = (selection_.image ? *selection_.image : any_image_).pick(all);
  return image != nullptr ? std::optional(*image) : std::nullopt;
}

std::string RecordStore::relative_path(uint64_t index) const {
  const uint64_t row = row_of(index);
  const std::optional<Member> image = namesake(row);
  return image ? table_->path(row, *image) : table_->key(row);
}

std::string RecordStore::name(uint64_t index) const {
  const uint64_t row = row_of(index);
  const std::optional<Member> image = namesake(row);
  return table_->name(row, image ? &*image : nullptr);
}

std::string RecordStore::repair_hint(uint64_t index) const {
  return table_->repair_hint(row_of(index));
}

void RecordStore::read(uint64_t index, Bytes& out) const { read_members(index, out, nullptr); }

std::optional<Extent> RecordStore::extent(uint64_t index) const {
  try {
    return MemberReader(*table_, row_of(index), members(index)).extent();
  } catch (const DataError&) {
    return std::nullopt;  // read() reports it.
  }
}

void RecordStore::finish_read(uint64_t index, Bytes& bytes) const {
  if (!gives_bundles()) return;
  const uint64_t row = row_of(index);
  const Members chosen = members(index);
  seal(row, chosen, MemberReader(*table_, row, chosen).read_rest(bytes), bytes);
}

Content RecordStore::content(uint64_t index, ByteView stored) const {
  if (!gives_bundles()) return table_->content(row_of(index), members(index)[0], stored);
  return {.bytes = stored, .encoding = Content::Encoding::kRecord, .record = {this, index}};
}

// A bundle knows its members by their order alone, so the key has to stand for their fields too.
uint64_t RecordStore::key(uint64_t index) const {
  std::string text =
      fmt::format("{} {} {}", table_->cache_key(row_of(index)), gives_bundles(), has_main_image());
  for (const Member& member : members(index)) {
    text.append(1, '\0').append(table_->fields()[member.field].spelling);
  }
  return hash64(as_bytes(text));
}

std::optional<uint64_t> RecordStore::version(uint64_t index) const {
  return MemberReader(*table_, row_of(index), members(index)).version();
}

std::optional<uint64_t> RecordStore::read_version(uint64_t index, Bytes& out) const {
  std::optional<uint64_t> version;
  read_members(index, out, &version);
  return version;
}

void RecordStore::read_members(uint64_t index, Bytes& out, std::optional<uint64_t>* version) const {
  const uint64_t row = row_of(index);
  const Members chosen = members(index);
  const auto pieces = MemberReader(*table_, row, chosen).read(out, version);
  if (gives_bundles()) seal(row, chosen, pieces, out);
}

// The table checks each member now, since a cache will rewrite the bundle.
void RecordStore::seal(uint64_t row, const Members& members,
                       const std::vector<MemberReader::Piece>& pieces, Bytes& bytes) const {
  std::vector<Content> contents;
  contents.reserve(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    const ByteView stored = bytes.view().subspan(pieces[i].offset, pieces[i].size);
    contents.push_back(table_->content(row, members[i], stored));
  }
  seal_bundle(bytes, contents);
}

}  // namespace stoker

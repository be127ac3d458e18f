#include "stoker/storage/tar_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/tar_format.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// Keeps sums of offsets and sizes far from overflow.
constexpr uint64_t kMaxOffset = uint64_t{1} << 60;
constexpr uint64_t kMaxExtensionBytes = uint64_t{16} << 20;
// More zeros than this are not a record's padding, but a part of the file that was never written.
constexpr uint64_t kMaxPadding = uint64_t{4} << 20;

std::string_view until_zero(std::string_view text) { return text.substr(0, text.find('\0')); }

std::optional<uint64_t> number_in(std::string_view digits, int base) {
  const std::optional<uint64_t> number = integer_in<uint64_t>(digits, base);
  return number <= kMaxOffset ? number : std::nullopt;
}

// Octal, or GNU's big-endian binary.
std::optional<uint64_t> header_number(std::string_view field) {
  if (field[0] == '\x80') {
    uint64_t number = 0;
    for (const uint8_t byte : as_bytes(field.substr(1))) {
      if (number >= kMaxOffset >> 8) return std::nullopt;
      number = number << 8 | byte;
    }
    return number;
  }
  field = until_zero(field);
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  field = field.substr(0, field.find(' '));
  return field.empty() ? 0 : number_in(field, 8);
}

bool is_zeros(ByteView bytes) {
  return std::ranges::all_of(bytes, [](uint8_t byte) { return byte == 0; });
}

std::string name_in(std::string_view header) {
  const std::string_view name = until_zero(header.substr(0, 100));
  // GNU's headers, whose magic ends in a space, hold other things where POSIX's hold a prefix.
  const bool is_posix = until_zero(header.substr(257, 6)) == "ustar";
  const std::string_view prefix = is_posix ? until_zero(header.substr(345, 155)) : "";
  return prefix.empty() ? std::string(name) : fmt::format("{}/{}", prefix, name);
}

MemberKind kind_of(char type, std::string_view name) {
  switch (type) {
    case '\0':
    case '0':
    case '7':
      return name.ends_with('/') ? MemberKind::kOther : MemberKind::kFile;
    case '1':
      return MemberKind::kHardLink;
    case '2':
      return MemberKind::kSymbolicLink;
    case 'S':
      return MemberKind::kSparse;
    default:
      return MemberKind::kOther;
  }
}

}  // namespace

bool is_tar_header(ByteView bytes) {
  if (bytes.size() < kTarBlock) return false;
  // Some old programs summed signed bytes.
  int64_t sum = 0;
  int64_t signed_sum = 0;
  for (size_t i = 0; i < kTarBlock; ++i) {
    const uint8_t byte = i >= 148 && i < 156 ? ' ' : bytes[i];
    sum += byte;
    signed_sum += static_cast<int8_t>(byte);
  }
  const std::optional<uint64_t> stated = header_number(as_text(bytes).substr(148, 8));
  return stated && (std::cmp_equal(*stated, sum) || std::cmp_equal(*stated, signed_sum));
}

// What the headers before a member say of it.
struct TarReader::Extensions {
  std::optional<std::string> name;
  std::optional<std::string> link;
  std::optional<uint64_t> size;
  bool is_sparse = false;
};

TarReader::TarReader(const ReadableFile& file, std::string path)
    : window_(file), path_(std::move(path)) {}

std::optional<TarMember> TarReader::next() {
  Extensions extensions;
  while (find_header()) {
    const uint64_t start = position_;
    const std::string_view header = as_text(window_.view(start, kTarBlock));
    const std::optional<uint64_t> size = header_number(header.substr(124, 12));
    if (!size || start > kMaxOffset) {
      reject(fmt::format("is damaged: the header at byte {} has an impossible size", start));
    }
    const char type = header[156];
    TarMember member{name_in(header), std::string(until_zero(header.substr(157, 100))),
                     MemberKind::kOther, start + kTarBlock, *size};

    if (std::string_view("LKxX").find(type) != std::string_view::npos) {
      if (member.size > kMaxExtensionBytes) {
        reject(fmt::format("is damaged: the extended header at byte {} {}", start,
                           too_large(member.size, kMaxExtensionBytes)));
      }
      const std::string_view text = as_text(content(member));
      if (type == 'L') extensions.name = until_zero(text);
      if (type == 'K') extensions.link = until_zero(text);
      if (type == 'x' || type == 'X') read_pax(text, start, extensions);
      position_ = member.offset + round_up(member.size, kTarBlock);
      continue;
    }

    // The map of an old sparse file goes on in further blocks.
    for (bool more = type == 'S' && header[482] != 0; more; member.offset += kTarBlock) {
      const ByteView block = window_.view(member.offset, kTarBlock);
      more = block.size() == kTarBlock && block[504] != 0;
    }
    member.name = extensions.name.value_or(member.name);
    member.link = extensions.link.value_or(member.link);
    // Links, devices, folders and pipes have no content, whatever size they state.
    member.size = type >= '1' && type <= '6' ? 0 : extensions.size.value_or(member.size);
    member.kind = extensions.is_sparse ? MemberKind::kSparse : kind_of(type, member.name);
    position_ = member.offset + round_up(member.size, kTarBlock);
    last_ = member;
    return member;
  }
  return std::nullopt;
}

ByteView TarReader::content(const TarMember& member) {
  const ByteView bytes = window_.view(member.offset, member.size);
  if (bytes.size() < member.size) {
    reject(fmt::format("is cut short: it ends at byte {}, inside {}", member.offset + bytes.size(),
                       printable(member.name)));
  }
  return bytes;
}

// Moves over zeros to a sound header. False at the archive's end.
bool TarReader::find_header() {
  const uint64_t start = position_;
  ByteView block = window_.view(position_, kTarBlock);
  for (; block.size() == kTarBlock && is_zeros(block); block = window_.view(position_, kTarBlock)) {
    position_ += kTarBlock;
    if (position_ - start > kMaxPadding) {
      reject(fmt::format("has only zeros from byte {} on (an unfinished copy?)", start));
    }
  }
  if (is_tar_header(block)) return true;
  if (position_ > start && is_zeros(block)) return false;
  if (position_ == 0) {
    if (block.empty()) reject("is empty (a failed download or copy?)");
    reject(
        fmt::format("is not a tar: it starts with \"{}\"", printable(as_text(block).substr(0, 9))));
  }
  if (block.size() < kTarBlock) reject_as_short();
  reject(fmt::format("is damaged: there is no tar header at byte {}, after {}", position_,
                     printable(last_.name)));
}

// Each record is "LENGTH KEY=VALUE\n", and its length counts all of it.
void TarReader::read_pax(std::string_view records, uint64_t header, Extensions& extensions) const {
  const auto require = [&](bool condition) {
    if (!condition) reject(fmt::format("is damaged: the PAX header at byte {} is invalid", header));
  };
  while (!records.empty() && records[0] != '\0') {
    const size_t space = records.find(' ');
    const uint64_t length = number_in(records.substr(0, space), 10).value_or(0);
    const size_t equals = records.find('=');
    require(length <= records.size() && space < equals && equals < length &&
            records[length - 1] == '\n');
    const std::string_view key = records.substr(space + 1, equals - space - 1);
    const std::string_view value = until_zero(records.substr(equals + 1, length - equals - 2));
    records.remove_prefix(length);

    if (key == "GNU.sparse.name" || (key == "path" && !extensions.name)) extensions.name = value;
    if (key == "linkpath") extensions.link = value;
    if (key.starts_with("GNU.sparse.")) extensions.is_sparse = true;
    if (key == "size") {
      extensions.size = number_in(value, 10);
      require(extensions.size.has_value());
    }
  }
}

void TarReader::reject(std::string_view cause) const {
  throw DataError(fmt::format("{} {}.\nCopy or download the file again, or leave it out.",
                              printable(path_), cause));
}

void TarReader::reject_as_short() {
  if (last_.size > 0 && window_.view(last_.offset + last_.size - 1, 1).empty()) {
    reject(fmt::format("is cut short inside {}, which starts at byte {}", printable(last_.name),
                       last_.offset));
  }
  reject(
      fmt::format("is cut short: it has neither a member nor its end marker at byte {}, after {}",
                  position_, printable(last_.name)));
}

}  // namespace stoker

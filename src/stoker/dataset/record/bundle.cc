#include "stoker/dataset/record/bundle.h"

#include "stoker/base/error.h"

namespace stoker {
namespace {

struct BundleRow {
  uint64_t offset = 0;
  uint32_t size = 0;
  uint16_t is_raw = 0;
  uint16_t orientation = 0;  // 0 if only the bytes tell
};
static_assert(sizeof(BundleRow) == 16);

}  // namespace

void seal_bundle(Bytes& bytes, const std::vector<Content>& contents) {
  std::vector<BundleRow> rows;
  rows.reserve(contents.size());
  for (const Content& content : contents) {
    const ByteView own = content.bytes;
    rows.push_back({own.empty() ? 0 : static_cast<uint64_t>(own.data() - bytes.data()),
                    static_cast<uint32_t>(own.size()),
                    static_cast<uint16_t>(content.encoding == Content::Encoding::kRawFile),
                    static_cast<uint16_t>(content.orientation.value_or(0))});
  }
  bytes.append(raw_rows(rows));
  bytes.append(raw_bytes(uint64_t{rows.size()}));
}

Bytes bundle_of(const std::vector<Content>& contents) {
  // Without this start, the cache would take a bundle that begins with tiles for one image.
  Bytes bytes(as_bytes("bundle"));
  size_t offset = bytes.size();
  for (const Content& content : contents) bytes.append(content.bytes);
  std::vector<Content> copies = contents;
  for (Content& copy : copies) {
    copy.bytes = bytes.view().subspan(offset, copy.bytes.size());
    offset += copy.bytes.size();
  }
  seal_bundle(bytes, copies);
  return bytes;
}

std::vector<Content> split_bundle(ByteView bundle) {
  const auto require = [](bool condition) {
    if (!condition) throw DataError("A cached record is damaged. Remove the cache's folder.");
  };
  require(bundle.size() >= sizeof(uint64_t));
  size_t end = bundle.size() - sizeof(uint64_t);
  const auto count = load<uint64_t>(bundle.data() + end);
  require(count <= end / sizeof(BundleRow));
  end -= count * sizeof(BundleRow);
  std::vector<Content> contents(count);
  for (size_t i = 0; i < count; ++i) {
    const auto row = load<BundleRow>(bundle.data() + end + i * sizeof(BundleRow));
    require(row.offset <= end && row.size <= end - row.offset);
    contents[i].bytes = bundle.subspan(row.offset, row.size);
    if (row.is_raw != 0) contents[i].encoding = Content::Encoding::kRawFile;
    if (row.orientation != 0) contents[i].orientation = row.orientation;
  }
  return contents;
}

}  // namespace stoker

// WebDataset shards: headers, gzip, samples, labels, and the patterns that name them.
#include <fmt/format.h>
#include <zlib.h>

#include "memory_files.h"
#include "promises.h"
#include "stoker/dataset/decode/decode_record.h"
#include "stoker/dataset/open_images.h"
#include "stoker/dataset/record/label_member.h"
#include "stoker/dataset/shard/tar_scan.h"
#include "stoker/storage/gzip_file.h"
#include "stoker/storage/path_pattern.h"
#include "stoker/storage/tar_format.h"
#include "stoker/storage/tar_writer.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

using namespace std::string_literals;

// Renews the checksum of each block whose checksum field ends as a writer ends it.
void mend_tar_headers(std::string& tar) {
  for (size_t start = 0; start + kTarBlock <= tar.size(); start += kTarBlock) {
    if (tar[start + 155] != ' ') continue;
    tar.replace(start + 148, 8, 8, ' ');
    int sum = 0;
    for (const uint8_t byte : as_bytes(tar).subspan(start, kTarBlock)) sum += byte;
    tar.replace(start + 148, 7, fmt::format("{:06o}{}", sum, '\0'));
  }
}

// A member is two pieces: its type and name, and then its content or what it links to.
std::string tar_of(Input in) {
  MemoryFiles files;
  TarWriter writer(files.create("/tar"));
  std::vector<std::tuple<uint64_t, char, std::string_view>> patches;
  for (int count = 0; count < 64 && !in.empty(); ++count) {
    const char type = static_cast<char>(in.byte());
    const std::string_view name = in.piece().substr(0, 100);
    const std::string_view content = in.piece();
    const bool is_link = type == '1' || type == '2';
    if (name.empty()) continue;
    const uint64_t header = writer.add(name, as_bytes(is_link ? "" : content)) - kTarBlock;
    patches.emplace_back(header, type, is_link ? content.substr(0, 100) : "");
  }
  writer.finish();
  std::string& tar = files.content("/tar");
  for (const auto& [header, type, link] : patches) {
    tar[header + 156] = type;
    tar.replace(header + 157, link.size(), link);
  }
  mend_tar_headers(tar);
  // The writer pads to a record of twenty blocks, where mutations would be wasted.
  const size_t end = round_up(tar.find_last_not_of('\0') + 1, kTarBlock);
  return tar.substr(0, end + 2 * kTarBlock);
}

std::string gzipped(std::string_view content) {
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 4, Z_DEFAULT_STRATEGY);
  std::string bytes(deflateBound(&stream, content.size()), '\0');
  stream.next_in = const_cast<uint8_t*>(as_bytes(content).data());
  stream.avail_in = static_cast<uInt>(content.size());
  stream.next_out = address_in(bytes, 0);
  stream.avail_out = static_cast<uInt>(bytes.size());
  deflate(&stream, Z_FINISH);
  bytes.resize(stream.total_out);
  deflateEnd(&stream);
  return bytes;
}

FieldChoice chosen_fields(Input& in) {
  FieldChoice choice = {in.pick({"", "jpg;png", ".Seg.PNG"}),
                        in.pick({"", "npy;txt", "json:label", "cls"})};
  const uint8_t rest = in.byte();
  choice.has_labels = rest < 224;
  choice.use = static_cast<FieldChoice::Use>(rest % 3);
  return choice;
}

void scan_one(const std::string& tar, const FieldChoice& fields) {
  MemoryFiles& files = MemoryFiles::fresh();
  files.content("/tar") = tar;
  const ShardScan scan = scan_tar(*files.open("/tar"), "/tar", fields, [] {});
  for (const std::string& problem : scan.problems) expect_printable(problem);
  if (!scan.problems.empty()) return;
  for (const ListedMember& entry : scan.index.members.listed) {
    expect(entry.offset + entry.size <= tar.size(), "the members of a sound tar lie within it");
  }
  const Bytes kept = encode_shard_index(scan.index, 1);
  const std::optional<ShardIndex> parsed = parse_shard_index(kept.view(), 1);
  expect(parsed && string_of(encode_shard_index(*parsed, 1)) == string_of(kept),
         "a tar's index comes back from its file");
}

void tar_bytes(Input& in) {
  const FieldChoice fields = chosen_fields(in);
  std::string tar(in.rest());
  mend_tar_headers(tar);
  scan_one(tar, fields);
}

void tar_members(Input& in) {
  const FieldChoice fields = chosen_fields(in);
  scan_one(tar_of(in), fields);
}

// All that a user could learn of the shards, or why they are refused.
std::string contents_of(const OpenOptions& options, MemoryFiles& files) {
  std::string contents;
  accepts([&] {
    const OpenedImages images = open_images({"/shards"}, options, files);
    for (const std::string& warning : images.warnings) expect_printable(warning);
    expect(images.labels.size() == images.store->size(), "each image has a label");
    contents = as_text(images.labels.rows());
    for (uint64_t i = 0; i < images.store->size(); ++i) {
      Bytes image;
      accepts([&] {
        images.store->read(i, image);
        const Content content = images.store->content(i, image.view());
        if (content.encoding == Content::Encoding::kRecord) OpenRecord(content).values({});
      });
      contents += images.store->relative_path(i) + std::to_string(image.size());
    }
  });
  return contents;
}

void tar_set(Input& in) {
  OpenOptions options{.fields = chosen_fields(in), .cache = "/cache", .takes_gzip = !in.rarely()};
  if (in.flag()) options.on_problem = expect_printable;
  if (in.rarely()) options.classes = {"b", "a", "\xc3\xa9"};
  const bool zips = in.rarely();
  Input first(in.take(4 * in.byte()));
  MemoryFiles& files = MemoryFiles::fresh();
  files.content("/shards/1.tar") = zips ? gzipped(tar_of(in)) : tar_of(in);
  if (!first.empty()) files.content("/shards/0.tar") = tar_of(first);
  const std::string scanned = contents_of(options, files);
  expect(contents_of(options, files) == scanned, "kept indexes change nothing");
}

std::string numpy_label(DType dtype, std::vector<int64_t> shape) {
  const std::string row(size_of(dtype) * (shape.empty() ? 1 : shape[0]), '\1');
  return label_member(Labels(dtype, std::move(shape), Bytes(as_bytes(row))), 0).content;
}

// The fields' three choices, and the members.
Seeds member_seeds() {
  return {
      choices({0, 0, 0}) + pieces({"0a.jpg", "x", "0a.cls", "3", "0./b.PNG", "y", "1b.cls", "a.cls",
                                   "5folder/", "", "0README", "", "0._a.jpg", ""}),
      choices({0, 0, 0}) + pieces({"0t/a/1.jpg", "x", "0t/b/2.jpg", "y", "2t/b/3.jpg", "2.jpg"}),
      choices({0, 0, 0}) + pieces({"0a/1.jpg", "x", "0e\xcc\x81/2.jpg", "y", "0a/notes.txt", ""}),
      choices({1, 1, 0}) + pieces({"0a.jpg", "x", "0a.npy", numpy_label(DType::kFloat64, {2}),
                                   "0b.png", "y", "0b.txt", "[1, 2]"}),
      choices({2, 2, 0}) + pieces({"0a.seg.png", "x", "0a.json", R"({"label": 1.5})"}),
      choices({0, 1, 0}) + pieces({"0a.jpg", "x", "0a.txt", "a cat", "0b.jpg", "y", "0b.txt", "7"}),
      choices({0, 0, 1}) + pieces({"0a.jpg", "x", "0b.txt", "", "0a.txt", "a", "0README.md", "y"}),
      choices({0, 2, 2}) + pieces({"0a.jpg", "x", "0a.png", "y", "0a.json", R"({"label": "z"})"}),
      choices({0, 3, 0}) + pieces({"xpax", "14 path=a.jpg\n10 size=1\n", "0other", "x", "Llong",
                                   "a.cls", "0other", "1", "Klong", "a.jpg", "1b.jpg", "other"}),
      choices({0, 0, 0}) +
          pieces({"xpax", "25 GNU.sparse.name=a.jpg\n14 linkpath=b\n", "0a", "x", "Sb.jpg", "y"})};
}

Seeds tar_seeds() {
  Seeds seeds = member_seeds();
  for (std::string& seed : seeds) seed = seed.substr(0, 3) + tar_of(Input(seed.substr(3)));
  return seeds;
}

Seeds tar_set_seeds() {
  Seeds seeds;
  for (const std::string& seed : member_seeds()) {
    std::string members = seed.substr(3);
    members.resize(round_up(members.size(), 4), '5');
    const auto quarters = static_cast<uint8_t>(members.size() / 4);
    const uint8_t zips = seeds.empty() ? 255 : 0;
    seeds.push_back(seed.substr(0, 3) + choices({0, 1, 0, zips, quarters}) + members + members);
  }
  return seeds;
}

void gzip_bytes(Input& in) {
  constexpr size_t kMostUnzipped = size_t{5} << 18;
  const uint64_t offset = in.number() % kMostUnzipped;
  const size_t size = in.number() % 4096;
  MemoryFiles& files = MemoryFiles::fresh();
  files.content("/gz") = in.rest();
  accepts<DataError>([&] {
    Bytes whole(kMostUnzipped + 4096);
    whole.resize(unzipped(files.open("/gz"), "/gz")->read(0, whole.span()));
    std::vector<uint8_t> part(size);
    part.resize(unzipped(files.open("/gz"), "/gz")->read(offset, part));
    expect(
        as_text(part) == as_text(whole.view()).substr(std::min<size_t>(offset, whole.size()), size),
        "a gzip file's content does not depend on where reading starts");
  });
}

Seeds gzip_seeds() {
  const std::string small = gzipped("some text, and some more text");
  return {choices({3, 9}) + small, choices({20, 20}) + small + small + "\0\0"s,
          choices({230, 20, 30}) + gzipped(std::string((1 << 20) - 5, 'a')) + small};
}

void label_bytes(Input& in) {
  const std::string_view key = in.pick({"", "label"});
  const FieldInfo field = FieldInfo::of_member(in.pick({"label", "cls", "json", "txt", "npy"}));
  const std::vector<uint8_t> content = exact(in.rest());
  expect_printable(fault_in_field(content, field.type));
  const ParsedLabel parsed = parse_label(content, field, key);
  expect_printable(parsed.problem);
  const std::optional<Labels>& label = parsed.numbers;
  tally(label.has_value());
  if (!label) return;
  const Labels again =
      parse_label(as_bytes(label_member(*label, 0).content), FieldInfo::of_member("label"), "")
          .numbers.value();
  expect(label->size() == 1 && again.dtype() == label->dtype() && again.shape() == label->shape() &&
             as_text(again.rows()) == as_text(label->rows()),
         "a label comes back from a pack's member");
}

Seeds label_seeds() {
  return {choices({0, 0}) + numpy_label(DType::kInt16, {3}),
          choices({0, 0}) + numpy_label(DType::kBool, {}),
          choices({0, 1}) + "\xef\xbb\xbf +007\r\n",
          choices({0, 1}) + "\xff\xfe"s + "3\0.\0"s + "0\0"s,
          choices({0, 0}) + "[1, -2.5e3, true, 18446744073709551615]",
          choices({1, 0}) + R"({"a\"": NaN, "b": -Infinity, "label": "12"})"};
}

void path_pattern(Input& in) {
  const std::string pattern = "/data/" + std::string(in.take(80));
  // A million paths are allowed, and take seconds.
  int digits = 0;
  for (const char c : pattern) {
    digits = c < '0' || c > '9' ? 0 : digits + (digits > 0 || c != '0' ? 1 : 0);
    if (digits > 2) return;
  }
  if (std::ranges::count(pattern, '{') > 2) return;
  MemoryFiles& files = MemoryFiles::fresh();
  for (const char* name : {"a-01.tar", "a-02.tar", ".b.tar", "old [1]/c.tar", "d/\x1b.tar"}) {
    files.content("/data/"s + name);
  }
  accepts<UsageError>([&] {
    const std::vector<std::string> paths = expand_pattern(files, pattern);
    expect(!paths.empty(), "a pattern stands for some path");
    for (const std::string& path : paths) expect(path.starts_with("/data"), "its start is kept");
  });
}

Seeds pattern_seeds() { return {"a-{00..03}.tar", "{d,old [1]}/*.t?r", "{9..7}{x}", "[a-d]*/*"}; }

}  // namespace

Target tar_target() {
  return {"tar",
          {{"bytes", tar_bytes, tar_seeds},
           {"members", tar_members, member_seeds},
           {"set", tar_set, tar_set_seeds},
           {"gzip", gzip_bytes, gzip_seeds},
           {"label", label_bytes, label_seeds},
           {"pattern", path_pattern, pattern_seeds}}};
}

}  // namespace stoker::fuzz

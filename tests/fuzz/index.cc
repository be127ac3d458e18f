// What says where samples are: a pack's manifest, index and receipts, the kept indexes of tars and
// folders, and a loader's saved position.
#include <fmt/format.h>

#include <set>

#include "memory_files.h"
#include "pictures.h"
#include "promises.h"
#include "stoker/base/hash.h"
#include "stoker/dataset/decode/decode_content.h"
#include "stoker/dataset/decode/decode_record.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/open_images.h"
#include "stoker/dataset/pack/pack_receipt.h"
#include "stoker/dataset/record/bundle.h"
#include "stoker/dataset/shard/shard_table.h"
#include "stoker/dataset/store/identity.h"
#include "stoker/image/encode.h"
#include "stoker/image/format.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/loader/order/state.h"
#include "stoker/loader/order/walk.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/path.h"

namespace stoker::fuzz {
namespace {

using namespace std::string_literals;

// Most of these files end with the checksum of the rest.
std::string resealed(std::string_view bytes) {
  std::string file(bytes);
  if (file.size() < 8) return file;
  const size_t end = file.size() - 8;
  store(address_in(file, end), hash64(as_bytes(file).first(end)));
  return file;
}

void manifest_text(Input& in) {
  constexpr size_t kFromChecksum = 20;
  std::string text(in.rest());
  if (text.size() >= kFromChecksum) {
    const size_t end = text.size() - kFromChecksum;
    text.replace(end, 16, fmt::format("{:016x}", hash64(as_bytes(text).first(end))));
  }
  PackManifest manifest;
  if (!accepts<DataError>([&] { manifest = parse_manifest(as_text(exact(text)), "m"); })) return;
  expect((manifest.samples - 1) / manifest.shard_samples < manifest.shards.size(),
         "every sample has a shard");
  const std::string written = encode_manifest(manifest);
  expect(encode_manifest(parse_manifest(written, "m")) == written, "a manifest comes back");
}

Fields sample_fields() {
  return {FieldInfo::of_member("JPG"), {"n\xff", FieldType::kJson, true, {"cat", "dog"}}};
}

Seeds manifest_seeds() {
  return {encode_manifest(
              {1, 2, 7, {}, {}, 0, 0, {90, 1}, {{512, 3}}, sample_fields(), 2, "", "n", false}),
          encode_manifest({3, 2, 7, {"cat", "d\xffg"}, {}, 0, 1, {90, 1}, {{1024, 2}, {512, 3}}}),
          encode_manifest({1, 4096, 7, {}, {true, 256, 80}, 256, 0, {90, 1}, {{1024, 2}}})};
}

void use_samples(const SampleStore& images) {
  for (uint64_t i = 0; i < images.size(); ++i) {
    expect_printable(images.name(i));
    accepts([&] {
      Bytes bytes;
      images.read(i, bytes);
      const Content content = images.content(i, bytes.view());
      if (content.encoding == Content::Encoding::kRecord) {
        OpenRecord(content).values({});
        return;
      }
      // Other formats are for other targets, or for Pillow.
      const Format format = format_of(bytes.view());
      if (format == Format::kTiles || format == Format::kUnknown) open_content(content);
    });
  }
}

// Gives the index the checksums of its samples, and the manifest the index's identity, as far as
// the tables can be found. docs/formats/pack.md has the offsets.
void make_agree(std::string& index, std::string_view shard, PackManifest& manifest) {
  constexpr size_t kIndexHeader = 40;
  if (index.size() < kIndexHeader + 8) return;
  const auto samples = load<uint64_t>(address_in(index, 8));
  const auto path_bytes = load<uint64_t>(address_in(index, 16));
  const auto length = load<int64_t>(address_in(index, 32));
  const uint64_t members = samples + manifest.members;
  if (samples == 0 || samples > index.size() ||
      members > (index.size() - kIndexHeader - 8) / sizeof(PackEntry)) {
    return;
  }
  manifest.samples = samples;
  manifest.members = members;
  for (uint64_t i = 0; i < members; ++i) {
    uint8_t* place = address_in(index, kIndexHeader + i * sizeof(PackEntry));
    auto entry = load<PackEntry>(place);
    if (entry.offset > shard.size() || entry.checksum == 0) continue;
    entry.checksum = hash64(as_bytes(shard.substr(entry.offset, entry.size)));
    store(place, entry);
  }
  std::string_view rest(index.data(), index.size() - 8);
  rest.remove_prefix(kIndexHeader + members * sizeof(PackEntry));
  const std::optional<DType> dtype = dtype_named(index.substr(24, 8).c_str());
  if (!dtype || path_bytes > rest.size()) return;
  accepts([&] {
    const Labels labels(*dtype, length == 0 ? std::vector<int64_t>() : std::vector{length},
                        Bytes(as_bytes(rest.substr(0, rest.size() - path_bytes))));
    const NameTable paths(std::string(rest.substr(rest.size() - path_bytes)));
    if (labels.size() == paths.size()) manifest.identity = identity_of(paths, labels);
  });
}

void whole_pack(Input& in) {
  PackManifest manifest;
  manifest.samples = 1;
  manifest.shard_samples = 1 + in.below(4);
  manifest.classes.resize(in.below(4), "class");
  // So many more members than samples.
  manifest.members = in.below(3);
  if (manifest.members > 0) manifest.fields = sample_fields();
  const auto use = static_cast<FieldChoice::Use>(in.below(3));
  std::string index(in.piece());
  const std::string_view shard = in.rest();
  make_agree(index, shard, manifest);
  index = resealed(index);

  MemoryFiles& files = MemoryFiles::fresh();
  manifest.index = {index.size(), hash64(as_bytes(index))};
  manifest.shards.resize(divide_up(manifest.samples, manifest.shard_samples), {shard.size(), 0});
  for (size_t i = 0; i < manifest.shards.size(); ++i) {
    files.content(join_path("/pack", shard_name(i))) = shard;
  }
  files.content(join_path("/pack", kIndexName)) = index;
  files.content(join_path("/pack", kManifestName)) = encode_manifest(manifest);
  accepts([&] {
    const OpenedImages images = open_images({"/pack"}, {.fields = {.use = use}}, files);
    expect(images.labels.size() == images.store->size(), "each image has a label");
    use_samples(*images.store);
    write_index(files, "/copy", read_index(files, join_path("/pack", kIndexName), manifest));
    expect(files.content("/copy") == index, "an index has one spelling");
  });
}

Seeds pack_seeds() {
  Bytes encoded;
  encode_tiles(as_bytes(sample_jpegs()[0]), encoded);
  const std::string members[] = {string_of(encoded), "is empty",
                                 string_of(to_raw(test::draw({2, 2}, 1).image()))};
  const EntryKind kinds[] = {EntryKind::kTiles, EntryKind::kFile, EntryKind::kPixels};
  std::string shard;
  PackIndex index{{}, Labels::of_classes(std::vector<int64_t>{0, 1, 1}), {}};
  for (size_t i = 0; i < 3; ++i) {
    index.entries.push_back({shard.size(), 1, static_cast<uint32_t>(members[i].size()), kinds[i], 6,
                             static_cast<uint16_t>(i == 1 ? kBadSample : 0)});
    index.paths.add(fmt::format("class/{}.jpg", i));
    shard += members[i];
  }
  MemoryFiles files;
  write_index(files, "/classes", index);
  index.labels = Labels(DType::kFloat32, {2}, Bytes(index.labels.rows()));
  write_index(files, "/vectors", index);
  index.labels = Labels::of_classes(std::vector<int64_t>{0, 1});
  index.paths = NameTable("a\0b\0"s);
  index.entries[1].flags = kSameSample | 1 << kFieldShift;
  write_index(files, "/fields", index);
  return {choices({1, 2, 0, 0}) + pieces({files.content("/classes")}) + shard,
          choices({3, 0, 0, 1}) + pieces({files.content("/vectors")}) + shard,
          choices({0, 2, 1, 0}) + pieces({files.content("/fields")}) + shard,
          choices({1, 0, 1, 1}) + pieces({files.content("/fields")}) + shard};
}

void receipt_bytes(Input& in) {
  const std::optional<PackReceipt> receipt = parse_receipt(exact(resealed(in.rest())));
  tally(receipt.has_value());
  if (!receipt) return;
  const Bytes written = encode_receipt(*receipt);
  expect(string_of(encode_receipt(parse_receipt(written.view()).value())) == string_of(written),
         "a receipt comes back");
}

Seeds receipt_seeds() {
  return {string_of(encode_receipt({1, 2, {3, 4}, {2, 1, 0, 0, 1}, {{}, {}}, {"a.jpg is bad."}}))};
}

void kept_tar_index(Input& in) {
  std::optional<ShardIndex> index = parse_shard_index(exact(resealed(in.rest())), 0);
  tally(index.has_value());
  if (!index) return;
  // As the indexer has it: the stamp proves that these are the places which the tar states.
  for (ListedMember& member : index->members.listed) {
    member = ListedMember::of(member.field, member.offset % 4096, member.size % 4096);
  }
  MemoryFiles& files = MemoryFiles::fresh();
  files.content("/tar") = std::string(2048, 'x');
  std::vector<uint64_t> skipped = index->samples.skipped;
  std::vector<IndexedShard> tars;
  tars.push_back({"/tar", files.status("/tar").stamp, std::move(*index)});
  accepts<DataError>([&] {
    const RecordStore records(make_shard_table(std::move(tars), {}, files), {}, std::move(skipped));
    use_samples(records);
    use_samples(*records.first_images());
  });
}

Seeds tar_index_seeds() {
  ShardIndex index;
  MemberList& list = index.members;
  list.field_infos = {FieldInfo::of_member("jpg"), {"label", FieldType::kJson, true, {"a", "b"}}};
  list.keys = NameTable("a\0b\0README\0"s);
  list.ends = {2, 3, 3};
  list.listed = {ListedMember::of(0, 512, 9), ListedMember::of(1, 1024, 1),
                 ListedMember::of(0, 1536, 20)};
  index.samples = {{2}, NameTable("README\0"s)};
  const std::string unlabelled = string_of(encode_shard_index(index, 0));
  index.samples.labels = {FoundLabels::Kind::kPlain,
                          Labels(DType::kInt16, {2}, Bytes(as_bytes("12345678")))};
  return {unlabelled, string_of(encode_shard_index(index, 0))};
}

void bundle_bytes(Input& in) {
  const std::vector<uint8_t> bundle = exact(in.rest());
  std::vector<Content> contents;
  if (!accepts<DataError>([&] { contents = split_bundle(bundle); })) return;
  const Bytes again = bundle_of(contents);
  expect(std::ranges::equal(contents, split_bundle(again.view()),
                            [](const Content& one, const Content& other) {
                              return as_text(one.bytes) == as_text(other.bytes) &&
                                     one.orientation == other.orientation;
                            }),
         "a bundle's members come back");
}

Seeds bundle_seeds() {
  return {string_of(bundle_of({{.bytes = as_bytes("image"), .orientation = 6}, {as_bytes("")}}))};
}

ImageFolder list_sample_folder(MemoryFiles& files) {
  for (const char* name : {"a/1.jpg", "a/2.txt", "a/b/3.PNG", "\xc3\xa9/4.jpg", "5.jpg"}) {
    files.content("/data/"s + name);
  }
  ListingOptions options;
  options.cache = "/cache";
  return list_image_folder("/data", options, files);
}

// Its path and its content.
const std::pair<std::string, std::string>& sound_listing() {
  static const auto kept = [] {
    MemoryFiles files;
    list_sample_folder(files);
    const std::string folder = index_folder(files, "/cache");
    const std::string path = join_path(folder, files.list(folder).at(0).name);
    return std::pair(path, files.content(path));
  }();
  return kept;
}

void kept_listing(Input& in) {
  MemoryFiles& files = MemoryFiles::fresh();
  files.content(sound_listing().first) = resealed(in.rest());
  accepts([&] {
    const ImageFolder folder = list_sample_folder(files);
    for (const std::string& warning : folder.warnings) expect_printable(warning);
    expect(folder.labels.size() == folder.store->size() &&
               labels_fit_classes(folder.labels, folder.classes.size()),
           "each image has a class");
    for (uint64_t i = 0; i < folder.store->size(); ++i) {
      expect(folder.store->path(i).find("/../") == std::string::npos, "no path leaves the folder");
    }
  });
}

Seeds listing_seeds() { return {sound_listing().second}; }

void saved_position(Input& in) {
  LoaderState own;
  own.dataset_size = 1 + in.byte();
  own.shuffle = in.flag();
  own.block_size = own.shuffle && in.flag() ? in.number() : 0;
  LoaderState saved = own;
  saved.cursor = {in.number(), in.number()};
  saved.slots = in.number();
  if (in.rarely()) saved.sampler = in.take(4);
  if (in.rarely()) saved.block_size = in.number();
  if (!accepts<UsageError>([&] { check_resumable(saved, own); })) return;

  ScheduleOptions options{.batch_size = 1 + in.below(20),
                          .shuffle = own.shuffle,
                          .remainder = in.pick({Remainder::kPad, Remainder::kUneven}),
                          .block_size = own.block_size};
  const int ranks = 1 + in.below(4);
  std::multiset<uint64_t> delivered;
  uint64_t start = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    options.shard = Shard{rank, ranks};
    const auto position = std::make_shared<Position>();
    position->restore(saved.cursor, saved.slots);
    position->set_epoch(saved.cursor.epoch);
    Walk walk(Schedule(own.dataset_size, options), saved.seed, position);
    start = walk.ticket().start.offset;
    while (const std::optional<BatchRequest> request = walk.request()) {
      for (size_t row = 0; row < request->size(); ++row) {
        expect(request->indices[row] < own.dataset_size, "a sample is of the dataset");
        if (request->valid[row] != 0) delivered.insert(request->indices[row]);
      }
      walk.deliver();
    }
  }
  expect(delivered.size() == own.dataset_size - start &&
             std::ranges::adjacent_find(delivered) == delivered.end(),
         "a resumed epoch delivers each remaining sample once");
}

}  // namespace

Target index_target() {
  return {"index",
          {{"manifest", manifest_text, manifest_seeds},
           {"pack", whole_pack, pack_seeds},
           {"receipt", receipt_bytes, receipt_seeds},
           {"tar_index", kept_tar_index, tar_index_seeds},
           {"bundle", bundle_bytes, bundle_seeds},
           {"listing", kept_listing, listing_seeds},
           {"position", saved_position, noise}}};
}

}  // namespace stoker::fuzz

#include "stoker/dataset/pack/pack_reader.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>
#include <filesystem>

#include "dataset/sample_folder.h"
#include "stoker/base/hash.h"
#include "stoker/dataset/pack/pack_check.h"
#include "stoker/dataset/pack/pack_manifest.h"
#include "stoker/math/random.h"
#include "storage/watched_files.h"

namespace stoker::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// Offsets in the index of five samples, from docs/formats/pack.md.
constexpr size_t kEntries = 40;
constexpr size_t kEntrySize = 24;
constexpr size_t kLabels = kEntries + 5 * kEntrySize;
constexpr size_t kPaths = kLabels + 5 * sizeof(int64_t);

class PackReader : public SampleFolder {
 protected:
  PackReader() {
    pack();
    sound = content_of("pack");
  }

  void put(const std::string& name, const std::string& content) const {
    dir.write("pack/" + name, content);
  }

  std::vector<std::string> read_all() const {
    const Pack packed = open_pack(dir.path("pack"));
    std::vector<std::string> samples(packed.store->size());
    for (size_t i = 0; i < samples.size(); ++i) samples[i] = bytes_of(*packed.store, i);
    return samples;
  }

  std::string error() const {
    return message_of<DataError>([&] { read_all(); });
  }

  auto blames(const std::string& name, const std::string& cause) const {
    return AllOf(StartsWith(dir.path("pack/" + name)), HasSubstr(cause));
  }

  // These two mend the checksums, as a faulty writer would, to reach the checks behind them.
  void forge_manifest(const std::string& from, const std::string& to) {
    std::string text = sound["manifest.json"];
    text.replace(text.find(from), from.size(), to);
    text.resize(text.size() - 20);
    put("manifest.json", fmt::format("{}{:016x}\"\n}}\n", text, hash64(as_bytes(text))));
  }

  void forge_index(size_t offset, size_t size, uint64_t value) {
    Bytes index(as_bytes(sound["index.bin"]));
    std::memcpy(index.data() + offset, &value, size);
    const size_t body = index.size() - 8;
    store(index.data() + body, hash64(index.view().first(body)));
    PackManifest manifest = parse_manifest(sound["manifest.json"], "");
    manifest.index.checksum = hash64(index.view());
    dir.write("pack/index.bin", index.view());
    put("manifest.json", encode_manifest(manifest));
  }

  std::map<std::string, std::string> sound;
};

TEST_F(PackReader, ReadsASampleWithOneRequest) {
  std::vector<std::string> requests;
  WatchedFiles files(
      [&](std::string_view request, const std::string&) { requests.emplace_back(request); });
  const Pack packed = open_pack(dir.path("pack"), files);
  requests.clear();
  for (const uint64_t index : {0, 1, 0}) bytes_of(*packed.store, index);
  // The status is the manifest's, once for each shard.
  EXPECT_THAT(requests, ElementsAre("open", "status", "read", "read", "read"));
  EXPECT_TRUE(packed.store->reads_are_cheap());
  EXPECT_EQ(packed.store->name(3), "dog/3.jpg in " + dir.path("pack/shard-000001.tar"));
}

TEST_F(PackReader, AFailedReadIsNoDamageAndCanBeRepeated) {
  bool failing = false;
  WatchedFiles files([&](std::string_view request, const std::string& path) {
    if (failing && request == "read") throw IoError(EIO, path);
  });
  const Pack packed = open_pack(dir.path("pack"), files);
  failing = true;
  EXPECT_THROW(bytes_of(*packed.store, 0), IoError);
  failing = false;
  EXPECT_NO_THROW(bytes_of(*packed.store, 0));
}

TEST_F(PackReader, APackThatIsMadeAnewIsNeitherServedNorCalledDamaged) {
  const Pack packed = open_pack(dir.path("pack"));
  bytes_of(*packed.store, 0);
  fs::remove_all(dir.path("pack"));
  dir.write("source/dog/4.jpg", make_jpeg({64, 64}, 9).view());
  pack();
  for (const uint64_t index : {0, 4}) {
    EXPECT_THAT(message_of<IoError>([&] { bytes_of(*packed.store, index); }),
                HasSubstr("has changed since it was opened"));
  }
}

TEST_F(PackReader, AnEqualCopyMayTakeThePacksPlace) {
  const Pack packed = open_pack(dir.path("pack"));
  const std::string first = bytes_of(*packed.store, 0);
  fs::remove_all(dir.path("pack"));
  pack();
  packed.store->begin_pass();
  EXPECT_EQ(bytes_of(*packed.store, 0), first);
}

TEST_F(PackReader, SaysWhatIsNoPack) {
  const auto refusal = [&](const std::string& name) {
    return message_of<Error>([&] { open_pack(dir.path(name)); });
  };
  dir.write("half/stoker-pack.unfinished");
  EXPECT_THAT(refusal("source"), AllOf(HasSubstr("not a pack"), HasSubstr("ImageFolder")));
  EXPECT_THAT(refusal("pack/shard-000000.tar"), HasSubstr("is a file"));
  EXPECT_THAT(refusal("half"), HasSubstr("unfinished"));
  EXPECT_THAT(refusal("nothing"), HasSubstr("No such file"));
}

TEST_F(PackReader, FindsAMissingFileOnOpening) {
  for (const auto& [name, content] : sound) {
    fs::remove(dir.path("pack/" + name));
    EXPECT_THAT(message_of<DataError>([&] { open_pack(dir.path("pack")); }),
                blames(name, "is missing"));
    put(name, content);
  }
}

TEST_F(PackReader, ACheckListsEveryBadShard) {
  EXPECT_TRUE(check_pack_shards(dir.path("pack")).empty());
  fs::remove(dir.path("pack/shard-000000.tar"));
  fs::resize_file(dir.path("pack/shard-000001.tar"), 512);
  put("shard-000002.tar", sound["shard-000002.tar"].replace(0, 1, "x"));  // in no image
  const auto is = [](const char* cause, bool is_lost, uint64_t first, uint64_t samples) {
    return ::testing::FieldsAre(::testing::_, HasSubstr(cause), is_lost, first, samples);
  };
  EXPECT_THAT(check_pack_shards(dir.path("pack")),
              ElementsAre(is("No such file", true, 0, 2), is("cut short", true, 2, 2),
                          is("checksum", false, 4, 1)));
}

TEST_F(PackReader, RefusesANewerFormatWithAdvice) {
  put("manifest.json", R"({"format": "stoker-pack", "version": 3})");
  EXPECT_THAT(error(), blames("manifest.json", "Upgrade Stoker"));
}

TEST_F(PackReader, RefusesAnyOtherJson) {
  const std::string nested = std::string(100'000, '[') + std::string(100'000, ']');
  for (const std::string& text : {std::string("{}"), std::string(R"({"format": 1})"), nested}) {
    put("manifest.json", text);
    EXPECT_THAT(error(), blames("manifest.json", "not the manifest of a pack"));
  }
}

TEST_F(PackReader, ChecksEachFieldOfTheManifest) {
  struct Case {
    const char *from, *to, *cause;
  };
  for (const auto& [from, to, cause] : std::initializer_list<Case>{
           {R"("version": 1)", R"("version": 0)", "\"version\""},
           {R"("samples": 5)", R"("samples": -5)", "\"samples\""},
           {R"("samples": 5)", R"("samples": 5.5)", "\"samples\""},
           {R"("samples": 5)", R"("samples": 18446744073709551615)", "lists 3 shards"},
           {R"("shard_samples": 2)", R"("shard_samples": 0)", "\"shard_samples\""},
           {R"("shard_samples": 2)", R"("shard_samples": 3)", "need 2"},
           {R"("identity": ")", R"("identity": "0)", "\"identity\""},
           {R"("classes")", R"("classis")", "\"classes\""},
           {R"("cat")", "7", "\"hex\""},
           {R"("cat")", R"({"hex": "e"})", "\"hex\""},
           {R"("cat")", R"({"hex": "zz"})", "\"hex\""},
           {R"("lossy": false)", R"("lossy": true)", "\"lossy\""},
           {R"("bad_samples": 0)", R"("bad_samples": 6)", "\"bad_samples\""},
           {R"("quality": 90)", R"("quality": "90")", "\"quality\""},
           {R"("index")", R"("indox")", "\"index\""},
           {R"("size": )", R"("size": -)", "\"size\""},
           {R"("xxh3": ")", R"("xxh3": "x)", "\"xxh3\""},
           {R"("shards": [)", R"("shards": [7,)", "\"name\""},
           {"shard-000001.tar", "../other.tar", "\"name\""}}) {
    forge_manifest(from, to);
    EXPECT_THAT(error(), blames("manifest.json", cause)) << to;
  }
}

TEST_F(PackReader, ChecksEachFieldOfTheIndex) {
  struct Case {
    size_t offset, size;
    uint64_t value;
    const char* cause;
  };
  constexpr uint64_t kHuge = ~uint64_t{0};
  for (const auto& [offset, size, value, cause] :
       std::initializer_list<Case>{{0, 1, 'x', "does not start as an index"},
                                   {8, 8, kHuge, "count of samples"},
                                   {16, 8, kHuge, "do not add up"},
                                   {16, 8, 3, "do not add up"},
                                   {24, 1, 'x', "unknown type"},
                                   {32, 8, kHuge, "impossible length"},
                                   {32, 8, 1 << 30, "do not add up"},
                                   {kEntries, 8, kHuge, "sample 0 lies outside"},
                                   {kEntries + kEntrySize, 8, 512, "sample 1 overlaps"},
                                   {kEntries + 16, 4, 0, "impossible size"},
                                   {kEntries + 16, 4, kHuge, "impossible size"},
                                   {kEntries + 16, 4, 1 << 29, "lies outside"},
                                   {kEntries + 20, 1, 4, "unknown kind"},
                                   {kEntries + 21, 1, 0, "orientation"},
                                   {kEntries + 21, 1, 9, "orientation"},
                                   {kEntries + 22, 2, 2, "unknown flags"},
                                   {kLabels, 8, 2, "classes"},
                                   {kLabels, 8, kHuge, "classes"},
                                   {kLabels, 8, 1, "identity"},
                                   {kPaths, 1, 0, "one path for each sample"},
                                   {kPaths, 1, 'x', "identity"}}) {
    forge_index(offset, size, value);
    EXPECT_THAT(error(), blames("index.bin", cause)) << offset;
  }
}

TEST_F(PackReader, RefusesAnIndexOverTheLimitUnread) {
  PackManifest manifest = parse_manifest(sound["manifest.json"], "");
  manifest.index.size = (uint64_t{16} << 30) + 1;
  put("manifest.json", encode_manifest(manifest));
  fs::resize_file(dir.path("pack/index.bin"), manifest.index.size);
  EXPECT_THAT(error(), blames("index.bin", "the limit is 16.0 GiB"));
}

TEST_F(PackReader, NoticesFilesOfAnotherPack) {
  options.encoding.keep_original = true;
  pack("other");
  put("index.bin", dir.read("other/index.bin"));
  EXPECT_THAT(error(), blames("index.bin", "not the index that the manifest"));
  put("index.bin", sound["index.bin"]);
  put("shard-000000.tar", sound["shard-000001.tar"]);
  EXPECT_THAT(error(), blames("shard-000000.tar", "is damaged"));
}

TEST_F(PackReader, ChecksASampleOnEveryRead) {
  const Pack packed = open_pack(dir.path("pack"));
  bytes_of(*packed.store, 0);
  const auto read_error = [&] {
    return message_of<DataError>([&] { bytes_of(*packed.store, 0); });
  };
  std::string shard = sound["shard-000000.tar"];
  shard[1000] ^= 1;
  put("shard-000000.tar", shard);
  EXPECT_THAT(read_error(), blames("shard-000000.tar", "is wrong for sample 0 (cat/0.jpg"));
  EXPECT_THROW(write_pack(packed.store, packed.labels, {}, dir.path("again")), BadFilesError);
  put("shard-000000.tar", shard.substr(0, 1000));
  EXPECT_THAT(read_error(), blames("shard-000000.tar", "cut short"));
}

TEST_F(PackReader, NoticesAChangeOfAnyByteOfManifestAndIndex) {
  Random random(Key(1));
  for (const std::string name : {"manifest.json", "index.bin"}) {
    for (size_t i = 0; i < sound[name].size(); ++i) {
      std::string content = sound[name];
      content[i] = static_cast<char>(content[i] ^ 1 << random.below(8));
      put(name, content);
      ASSERT_THAT(error(), StartsWith(dir.path("pack/" + name))) << i;
    }
    put(name, sound[name]);
  }
}

TEST_F(PackReader, NoticesAnyChangeOfLength) {
  Random random(Key(2));
  for (const auto& [name, content] : sound) {
    for (const size_t size : {uint64_t{0}, random.below(content.size()), random.below(40),
                              uint64_t{content.size() - 1}, uint64_t{content.size() + 1}}) {
      fs::resize_file(dir.path("pack/" + name), size);
      EXPECT_THAT(error(), blames(name, "is damaged")) << size;
      put(name, content);
    }
  }
}

TEST_F(PackReader, ADamagedShardNeverGivesOtherBytes) {
  const std::vector<std::string> samples = read_all();
  const std::string name = "shard-000001.tar";
  const std::string& shard = sound[name];
  const auto is_in = [&](size_t at, const std::string& sample) {
    return at - shard.find(sample) < sample.size();
  };
  Random random(Key(3));
  for (int round = 0; round < 100; ++round) {
    const size_t at = random.below(shard.size());
    std::string content = shard;
    content[at] = static_cast<char>(content[at] ^ random.between(1, 255));
    put(name, content);
    if (is_in(at, samples[2]) || is_in(at, samples[3])) {
      EXPECT_THAT(error(), blames(name, "checksum")) << at;
    } else {
      EXPECT_TRUE(read_all() == samples) << at;
    }
  }
}

}  // namespace
}  // namespace stoker::test

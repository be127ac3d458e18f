#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <numeric>
#include <thread>
#include <utility>

#include "stoker/dataset/open_images.h"
#include "stoker/dataset/record/label_member.h"
#include "stoker/dataset/shard/tar_scan.h"
#include "stoker/math/random.h"
#include "stoker/storage/gzip_file.h"
#include "stoker/storage/stamp.h"
#include "stoker/storage/tar_reader.h"
#include "stoker/storage/tar_writer.h"
#include "storage/watched_files.h"
#include "support/temp_dir.h"

namespace stoker::test {
namespace {

using ::testing::HasSubstr;

class Tars : public ::testing::Test {
 protected:
  // Sample i is `size` times the letter, with the label i.
  void write(const std::string& name, int samples, size_t size = 700, char letter = 'x') const {
    std::filesystem::create_directories(dir.path("tars"));
    std::filesystem::remove(path(name));
    TarWriter tar(system_files().create(path(name)));
    for (int i = 0; i < samples; ++i) {
      tar.add(fmt::format("{}.jpg", i), as_bytes(std::string(size, letter)));
      tar.add(fmt::format("{}.cls", i), as_bytes(std::to_string(i)));
    }
    tar.finish();
  }

  std::string path(const std::string& name) const { return dir.path("tars/" + name); }

  OpenedImages open() { return open_images({dir.path("tars")}, options, files); }

  ShardScan scan(const std::string& content) const {
    dir.write("scanned.tar", content);
    return scan_tar(*system_files().open(dir.path("scanned.tar")), "scanned.tar", {}, [] {});
  }

  // Sets a field of the header at `header`, and mends its checksum.
  static void patch(std::string& tar, size_t header, size_t field, const std::string& value) {
    tar.replace(header + field, value.size(), value);
    tar.replace(header + 148, 8, 8, ' ');
    const ByteView block = as_bytes(tar).subspan(header, 512);
    tar.replace(header + 148, 6,
                fmt::format("{:06o}", std::accumulate(block.begin(), block.end(), 0)));
  }

  static std::string gzip(const std::string& content) {
    std::string zipped(content.size() + content.size() / 8 + 100, '\0');
    z_stream stream{};
    deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
    stream.next_in = const_cast<uint8_t*>(as_bytes(content).data());
    stream.avail_in = content.size();
    stream.next_out = reinterpret_cast<uint8_t*>(zipped.data());
    stream.avail_out = zipped.size();
    EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
    zipped.resize(stream.total_out);
    deflateEnd(&stream);
    return zipped;
  }

  TempDir dir;
  OpenOptions options = {.cache = dir.path("cache")};
  std::atomic<int> opens = 0;  // of tars, as all below
  std::atomic<int> reads = 0;
  std::function<void()> on_read = [] {};
  WatchedFiles files{[this](std::string_view request, const std::string& file) {
    if (!file.ends_with(".tar")) return;
    if (request == "open") ++opens;
    if (request != "read") return;
    ++reads;
    on_read();
  }};
};

TEST_F(Tars, AreIndexedOnceAndAgainWhenOneChanges) {
  write("a.tar", 3);
  write("b.tar", 2);
  EXPECT_EQ(open().store->size(), 5U);
  opens = 0;
  EXPECT_EQ(open().store->name(4), "1.jpg in " + path("b.tar"));
  EXPECT_EQ(opens, 0);

  // Of the same size and, as after `cp -p`, of the same time.
  const auto time = std::filesystem::last_write_time(path("b.tar"));
  write("b.tar", 1);
  std::filesystem::last_write_time(path("b.tar"), time);
  EXPECT_EQ(open().store->size(), 4U);
  EXPECT_EQ(opens, 1);
}

TEST_F(Tars, ADamagedOrUnwritableIndexCostsOnlyTime) {
  write("a.tar", 3);
  const std::string labels(as_text(open().labels.rows()));
  std::string kept;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(dir.path("cache"))) {
    if (entry.path().extension() == ".tar-index") kept = entry.path();
  }
  const std::string sound = dir.read(kept);
  for (size_t at = 0; at < sound.size(); at += 9) {
    std::string damaged = sound;
    damaged[at] ^= 1;
    dir.write(kept, at % 2 == 0 ? damaged : sound.substr(0, at));
    EXPECT_EQ(as_text(open().labels.rows()), labels);
    EXPECT_EQ(dir.read(kept), sound);
  }

  std::filesystem::remove(kept);
  for (const std::string_view failing : {"try_lock", "create", "append", "rename"}) {
    WatchedFiles full([failing](std::string_view request, const std::string& file) {
      if (request == failing) throw IoError(ENOSPC, file);
    });
    EXPECT_EQ(open_images({path("a.tar")}, options, full).store->size(), 3U);
  }
}

TEST_F(Tars, RanksThatStartTogetherIndexEachTarOnce) {
  for (int i = 0; i < 6; ++i) write(fmt::format("{}.tar", i), 2);
  std::vector<std::future<uint64_t>> ranks(4);
  for (auto& rank : ranks) {
    rank = std::async(std::launch::async, [this] { return open().store->size(); });
  }
  for (auto& rank : ranks) EXPECT_EQ(rank.get(), 12U);
  EXPECT_EQ(opens, 6);
}

TEST_F(Tars, AreIndexedInParallel) {
  for (int i = 0; i < 8; ++i) write(fmt::format("{}.tar", i), 1);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  on_read = [&] {
    while (opens < 8) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  };
  EXPECT_EQ(open().store->size(), 8U);
}

TEST_F(Tars, IndexingTakesFewRequestsWhereTheyAreDear) {
  write("a.tar", 2000);
  open();
  EXPECT_LE(reads, 6);

  write("a.tar", 200, 60'000);
  reads = 0;
  on_read = [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  EXPECT_EQ(open().store->size(), 200U);
  EXPECT_LE(reads, 100);
}

TEST_F(Tars, AFailedReadIsNoDamageAndLeavesNoIndex) {
  write("a.tar", 100);
  on_read = [this] {
    if (reads == 3) throw IoError(EIO, "failed");
  };
  EXPECT_THROW(open(), IoError);
  EXPECT_EQ(open().store->size(), 100U);
}

TEST_F(Tars, ASampleIsOneRequestAndHasAnExtent) {
  write("a.tar", 2);
  write("b.tar", 0);
  write("c.tar", 2, 900, 'y');
  const OpenedImages images = open();
  reads = 0;
  Bytes bytes;
  images.store->read(3, bytes);
  EXPECT_EQ(as_text(bytes.view()), std::string(900, 'y'));
  EXPECT_EQ(reads, 1);

  const Extent extent = images.store->extent(3).value_or(Extent{});
  ASSERT_NE(extent.files, nullptr);
  Bytes span(extent.size);
  EXPECT_EQ(extent.files->read_span(extent.shard, extent.offset, span.span()), 900U);
  EXPECT_EQ(as_text(span.view()), as_text(bytes.view()));
}

class ChangingTars : public Tars {
 protected:
  // "old/a.tar" is open, and has been read. "new/a.tar" is as long, with other images and labels.
  ChangingTars() {
    write("a.tar", 3, 700, 'y');
    std::string other = dir.read("tars/a.tar");
    other[2048] = '7';  // the first label
    dir.write("new/a.tar", other);
    write("a.tar", 3);
    store = open().store;
    EXPECT_EQ(first_letter(), 'x');
  }

  char first_letter() const {
    Bytes bytes;
    store->read(0, bytes);
    return static_cast<char>(bytes.view().front());
  }

  void expect_refusal() const {
    EXPECT_THAT(message_of<IoError>([&] { first_letter(); }),
                HasSubstr(path("a.tar") + " has changed since it was opened"));
  }

  std::shared_ptr<const SampleStore> store;
};

TEST_F(ChangingTars, RewrittenInPlaceAreRefusedThoughSizeAndTimeStay) {
  const auto time = std::filesystem::last_write_time(path("a.tar"));
  dir.write("tars/a.tar", dir.read("new/a.tar"));
  std::filesystem::last_write_time(path("a.tar"), time);
  expect_refusal();
  reads = 0;
  expect_refusal();
  EXPECT_LE(reads, 1) << "It was indexed once more.";
}

TEST_F(ChangingTars, RewrittenDuringAReadAreRefused) {
  on_read = [this, done = false]() mutable {
    if (!std::exchange(done, true)) dir.write("tars/a.tar", dir.read("new/a.tar"));
  };
  expect_refusal();
}

TEST_F(ChangingTars, ReplacedByARenameAreRefused) {
  std::filesystem::rename(dir.path("new/a.tar"), path("a.tar"));
  expect_refusal();
}

TEST_F(ChangingTars, InAFolderThatIsReplacedAreRefusedByTheNextPass) {
  std::filesystem::rename(dir.path("tars"), dir.path("old"));
  std::filesystem::rename(dir.path("new"), dir.path("tars"));
  store->begin_pass();
  expect_refusal();
}

TEST_F(ChangingTars, WithTheSameSamplesAreReadAsTheyAreNow) {
  std::filesystem::permissions(path("a.tar"), std::filesystem::perms::owner_all);
  EXPECT_EQ(first_letter(), 'x');
  write("a.tar", 3, 700, 'z');
  EXPECT_EQ(first_letter(), 'z');
  opens = reads = 0;
  EXPECT_EQ(first_letter(), 'z');
  EXPECT_EQ(opens, 0);
  EXPECT_EQ(reads, 1);
}

TEST_F(Tars, ThatWereWrittenWithinOneTickHaveOtherStamps) {
  if (!mount_of(dir.path()).keeps_inode_numbers()) GTEST_SKIP() << "inode numbers do not last here";
  write("a.tar", 2);
  write("b.tar", 1);
  const auto stamp_of = [&](const std::string& name) {
    FileStamp stamp = system_files().status(path(name)).stamp;
    EXPECT_EQ(stamp, system_files().current_status(path(name)).stamp);
    EXPECT_EQ(stamp, system_files().open(path(name))->stamp_now());
    stamp.modified = stamp.changed = 0;
    return stamp;
  };
  ASSERT_EQ(stamp_of("a.tar").size, stamp_of("b.tar").size);
  EXPECT_NE(hash_of(stamp_of("a.tar")), hash_of(stamp_of("b.tar")));
}

TEST_F(Tars, APassAsksAboutEachTarOnce) {
  write("a.tar", 50);
  std::map<std::string, int> requests;
  WatchedFiles counting([&](std::string_view request, const std::string& file) {
    if (file.ends_with(".tar")) ++requests[std::string(request)];
  });
  const OpenedImages images = open_images({path("a.tar")}, options, counting);
  Bytes bytes;
  images.store->read(0, bytes);
  requests.clear();
  images.store->begin_pass();
  for (uint64_t i = 0; i < 50; ++i) images.store->read(i, bytes);
  EXPECT_EQ(requests, (std::map<std::string, int>{{"read", 50}, {"status", 1}}));
}

TEST_F(Tars, AMemberOver8GiBIsPassedOverAndRefused) {
  write("a.tar", 2, 0);
  std::string tar = dir.read("tars/a.tar");
  patch(tar, 0, 124, std::string("\x80\0\0\0\0\0\0\x02\0\0\0\0", 12));
  std::ofstream file(path("a.tar"), std::ios::binary);
  file << tar.substr(0, 512);
  file.seekp(std::streamoff{1} << 33, std::ios::cur) << tar.substr(512) << std::flush;

  const OpenedImages images = open();
  ASSERT_EQ(images.store->size(), 2U);
  Bytes bytes;
  EXPECT_THAT(message_of<DataError>([&] { images.store->read(0, bytes); }), HasSubstr("too large"));
  EXPECT_FALSE(images.store->extent(0).has_value());
}

TEST_F(Tars, EveryCutBeforeTheEndMarkerIsFound) {
  write("a.tar", 2);
  const std::string whole = dir.read("tars/a.tar");
  constexpr size_t kEnd = size_t{11} * 512;
  for (size_t size = 0; size < kEnd; size += 64) {
    ASSERT_EQ(scan(whole.substr(0, size)).problems.size(), 1U) << size;
  }
  EXPECT_TRUE(scan(whole.substr(0, kEnd)).problems.empty());
}

TEST_F(Tars, AnyHeadersGiveProblemsOrSamplesInsideTheFile) {
  write("a.tar", 3, 30);
  const std::string sound = dir.read("tars/a.tar");
  const std::vector<std::string> records = {"14 path=9.jpg\n", "12 size=700\n", "9 size=\n\n",
                                            "99 path=x\n",     "0 a=b\n",       "\x80\xff"};
  Random random(Key(1));
  for (int round = 0; round < 500; ++round) {
    std::string tar = sound;
    for (int change = 0; change < 3; ++change) {
      const size_t header = 1024 * random.below(6);
      const std::string& record = records[random.below(records.size())];
      tar.replace(header + 512, record.size(), record);
      patch(tar, header, 124, fmt::format("{:011o}", record.size()));
      patch(tar, header, 156, std::string(1, "0012x5LKSg"[random.below(10)]));
      const size_t field = random.below(2) == 0 ? 124 + random.below(12) : random.below(512);
      if (change == 0)
        patch(tar, header, field, std::string(1, static_cast<char>(random.below(256))));
    }
    const ShardScan found = scan(tar);
    if (!found.problems.empty()) continue;
    for (const ListedMember& entry : found.index.members.listed) {
      ASSERT_LE(entry.offset + entry.size, tar.size()) << round;
    }
  }
}

TEST_F(Tars, ADamagedLabelIsAnErrorOrOneLabel) {
  const Labels vector(DType::kFloat32, {2}, Bytes(as_bytes("12345678")));
  Random random(Key(2));
  for (const std::string& sound : {label_member(vector, 0).content, std::string("[1, 2.5e3]")}) {
    const FieldInfo field = FieldInfo::of_member("label");
    EXPECT_THAT(parse_label(as_bytes(sound), field, "").numbers.value().shape(),
                ::testing::ElementsAre(2));
    for (int round = 0; round < 1000; ++round) {
      std::string content = sound.substr(0, round % 4 == 0 ? 1 + random.below(sound.size()) : 999);
      content[random.below(content.size())] = static_cast<char>(random.below(256));
      const ParsedLabel label = parse_label(as_bytes(content), field, "");
      EXPECT_EQ(label.numbers ? label.numbers->size() : 0,
                label.kind == ParsedLabel::Kind::kNumbers ? 1U : 0U);
    }
  }
}

TEST_F(Tars, GzipIsReadAtAnyPlaceAcrossItsParts) {
  std::string part(3'000'001, '\0');
  for (size_t i = 0; i < part.size(); i += 97) part[i] = static_cast<char>(i / 97 % 251);
  const std::string zipped = gzip(part);
  // More than it keeps in memory.
  constexpr size_t kParts = 13;
  std::string parts;
  for (size_t i = 0; i < kParts; ++i) parts += zipped;
  dir.write("a.gz", parts + std::string(100, '\0'));
  const auto file = unzipped(system_files().open(dir.path("a.gz")), "a.gz");

  const size_t total = kParts * part.size();
  const std::string twice = part + part;
  Bytes bytes(1'200'000);
  for (const size_t offset :
       {total - 5, size_t{5'900'000}, size_t{17}, total + 7, total - 2'000'000}) {
    const size_t count = file->read(offset, bytes.span());
    ASSERT_EQ(count, std::min(bytes.size(), total - std::min(offset, total)));
    EXPECT_TRUE(as_text(bytes.view().first(count)) == twice.substr(offset % part.size(), count));
  }
}

TEST_F(Tars, AGzipTarIsCheckedToItsEnd) {
  write("a.tar", 3);
  std::string zipped = gzip(dir.read("tars/a.tar"));
  dir.write("tars/a.tar", zipped);
  options.takes_gzip = true;
  EXPECT_EQ(open().store->size(), 3U);
  options.takes_gzip = false;
  EXPECT_THAT(message_of<UsageError>([&] { open(); }), HasSubstr("gunzip"));

  options.takes_gzip = true;
  zipped[zipped.size() - 6] ^= 1;
  dir.write("tars/a.tar", zipped);
  EXPECT_THAT(message_of<DataError>([&] { open(); }), HasSubstr("a.tar is damaged"));
}

}  // namespace
}  // namespace stoker::test

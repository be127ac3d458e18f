#include "stoker/ledger/format.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "stoker/base/error.h"
#include "stoker/ledger/fingerprint.h"
#include "stoker/ledger/folder.h"
#include "stoker/ledger/host_facts.h"
#include "stoker/ledger/reader.h"
#include "stoker/ledger/writer.h"
#include "stoker/math/random.h"
#include "support/reference.h"
#include "support/temp_dir.h"

namespace stoker::ledger {
namespace {

using Strings = std::vector<std::string>;
using Numbers = std::vector<uint64_t>;

std::vector<uint8_t> noise(size_t size, Random& random) {
  std::vector<uint8_t> bytes(size);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.bits());
  return bytes;
}

// As docs/formats/ledger.md defines it.
uint64_t defined_fingerprint(ByteView bytes) {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  uint64_t total = mix64(~uint64_t{bytes.size()});
  for (size_t start = 0; start < bytes.size(); start += 4096) {
    uint64_t sum = 0;
    for (size_t i = 0; i < 4096 && start + i < bytes.size(); ++i) {
      sum += (uint64_t{bytes[start + i]} << (i % 4 * 8)) * (mix64((i / 4 + 1) * kGolden) | 1);
    }
    total += mix64(sum + (start / 4096 + 1) * kGolden);
  }
  return total;
}

STOKER_ON_EVERY_TARGET(Fingerprint);

TEST_P(Fingerprint, IsAsDefinedAtAnySizeAndAddress) {
  Random random(Key(1));
  const std::vector<uint8_t> bytes = noise(13'000, random);
  for (size_t size = 0; size < 12'500; size += size % 4096 < 70 || size % 4096 > 4000 ? 1 : 393) {
    const ByteView part = ByteView(bytes).subspan(random.below(64), size);
    ASSERT_EQ(fingerprint(part), defined_fingerprint(part)) << size;
  }
  const std::vector<uint8_t> ones(9000, 0xff);
  EXPECT_EQ(fingerprint(ones), defined_fingerprint(ones));
}

TEST(Fingerprints, DoNotDependOnStrides) {
  Random random(Key(2));
  const std::vector<uint8_t> memory = noise(1 << 18, random);
  for (int trial = 0; trial < 400; ++trial) {
    const size_t element = size_t{1} << random.below(5);
    std::array<int64_t, 3> shape{};
    std::array<int64_t, 3> strides{};
    for (size_t axis = 3; axis-- > 0;) {
      shape[axis] = random.between(axis == 0 ? 1 : 0, 14);
      const int64_t packed = axis == 2 ? 1 : shape[axis + 1] * strides[axis + 1];
      strides[axis] =
          random.chance(0.5) && std::abs(packed) < 200 ? packed : random.between(-30, 30);
    }
    const uint8_t* origin = &memory[memory.size() / 2];
    std::vector<uint8_t> packed;
    for (int64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
      const int64_t place = i / (shape[1] * shape[2]) * strides[0] +
                            i / shape[2] % shape[1] * strides[1] + i % shape[2] * strides[2];
      const uint8_t* from = origin + place * static_cast<int64_t>(element);
      packed.insert(packed.end(), from, from + element);
    }
    const TensorView view{origin, element, shape, strides};
    ASSERT_EQ(fingerprint(view), fingerprint(packed)) << trial;
    const size_t row = packed.size() / shape[0];
    ASSERT_EQ(row_fingerprints(view).back(), fingerprint(ByteView(packed).last(row))) << trial;
  }
}

TEST(Fingerprints, SeeOrderLengthAndEachBit) {
  std::set<uint64_t> seen;
  std::vector<uint8_t> mask(3 * 4096);
  size_t cases = 0;
  for (size_t bit = 0; bit < mask.size() * 8; bit += 31, ++cases) {
    mask[bit / 8] = static_cast<uint8_t>(1 << bit % 8);
    seen.insert(fingerprint(mask));
    mask[bit / 8] = 0;
  }
  for (size_t size = 0; size < 100; ++size, ++cases)
    seen.insert(fingerprint(ByteView(mask).first(size)));
  EXPECT_EQ(seen.size(), cases);
}

class Format : public testing::Test {
 protected:
  static constexpr const char* kName = "rank-0.ledger";

  // Three steps and an end. `ends_` gets the file's size after each step.
  std::string write_sample() {
    Writer writer;
    writer.open(folder_.path(), {0, 1});
    for (uint64_t step = 0; step < 3; ++step) {
      writer.set_facts({{"torch.threads", "2"}, {"optimizer0.lr", std::to_string(step)}});
      writer.add_batch(
          {1,
           false,
           {7, 8},
           {{"batch[1]", "int64", {2}, {3, 4}}, {"batch[0]", "uint8", {2, 5}, {step, 2}}},
           1});
      writer.mark(Phase::kLoading, Strings{"torch"}, Numbers{step / 2});
      writer.add(Kind::kGradients, Strings{"w", "b"}, Numbers{step, 9});
      writer.finish_step(0, true);
      ends_.push_back(std::filesystem::file_size(writer.path()));
    }
    writer.finish({Ending::kExited, "abc", "", {{"Average", "def"}}});
    return folder_.read(kName);
  }

  // The number of steps that it holds.
  uint64_t read(std::string_view bytes) const {
    folder_.write(kName, bytes);
    Reader reader(folder_.path(kName));
    for (Step step; reader.next(step);) {
    }
    return reader.steps();
  }

  void expect_damage(std::string_view bytes, std::string_view phrase) const {
    try {
      read(bytes);
      ADD_FAILURE() << "not noticed: " << phrase;
    } catch (const DataError& error) {
      const std::string_view message = error.what();
      EXPECT_NE(message.find(phrase), std::string::npos) << message;
      EXPECT_NE(message.find(kName), std::string::npos) << message;
    }
  }

  // A header and then a record whose checksums are right.
  static std::string forged(RecordType type, std::string_view payload) {
    Encoder encoder;
    encoder.header({});
    encoder.record(type, as_bytes(payload));
    return std::string(as_text(encoder.bytes()));
  }

  test::TempDir folder_;
  std::vector<size_t> ends_;
};

TEST_F(Format, GivesBackWhatWasWritten) {
  write_sample();
  Reader reader(folder_.path(kName));
  Step step;
  for (uint64_t number = 0; number < 3; ++number) {
    ASSERT_TRUE(reader.next(step));
    EXPECT_EQ(reader.facts(),
              (Facts{{"torch.threads", "2"}, {"optimizer0.lr", std::to_string(number)}}));
    EXPECT_EQ(step[Kind::kGradients].find("w"), number);
    EXPECT_EQ(step[Kind::kParameters].find("w"), std::nullopt);
    EXPECT_EQ(step[Kind::kDraws].find("torch loading 0").has_value(), number != 1);
    ASSERT_EQ(step.batches.size(), 1U);
    EXPECT_EQ(step.batches[0].own_rows, 1U);
    EXPECT_EQ(step.batches[0].indices, (std::vector<int64_t>{7, 8}));
    EXPECT_EQ(step.batches[0].fields.at(0), (Field{"batch[0]", "uint8", {2, 5}, {number, 2}}));
  }
  EXPECT_FALSE(reader.next(step));
  EXPECT_EQ(reader.end()->weights_sha256, "abc");
  EXPECT_EQ(reader.end()->untrained, (ModuleHashes{{"Average", "def"}}));
}

// Ledgers are kept for years. tests/python/stored_v1 has some of version 1.
TEST_F(Format, NeverChanges) {
  EXPECT_EQ(fingerprint(as_bytes("Stoker")), 869177335536763168U);
  EXPECT_EQ(fingerprint(as_bytes(write_sample())), 14177554253274859030U);
}

TEST_F(Format, CutAnywhereReadsUpToTheLastWholeStep) {
  const std::string bytes = write_sample();
  for (size_t size = 0; size <= bytes.size(); ++size) {
    const auto whole = static_cast<uint64_t>(std::ranges::upper_bound(ends_, size) - ends_.begin());
    ASSERT_EQ(read(bytes.substr(0, size)), whole) << size;
  }
}

TEST_F(Format, IsFollowedWhileItGrows) {
  const std::string bytes = write_sample();
  Reader reader(folder_.path(kName));
  Step step;
  for (size_t size = 0; size <= bytes.size(); ++size) {
    folder_.write(kName, bytes.substr(0, size));
    ASSERT_EQ(reader.next(step), std::ranges::count(ends_, size) == 1) << size;
  }
  EXPECT_TRUE(reader.end());
}

TEST_F(Format, ZerosAfterAPowerCutAreATornTail) {
  const std::string bytes = write_sample();
  const std::string zeros(100'000, '\0');
  EXPECT_EQ(read(bytes.substr(0, ends_[1]) + zeros), 2U);
  EXPECT_EQ(read(zeros), 0U);
  expect_damage(bytes.substr(0, ends_[1]) + zeros + bytes.substr(ends_[1]), "length or type");
}

TEST_F(Format, EveryChangedByteIsNoticed) {
  const std::string bytes = write_sample();
  for (size_t place = 0; place < bytes.size(); ++place) {
    std::string changed = bytes;
    changed[place] = static_cast<char>(changed[place] ^ (1 << place % 8));
    expect_damage(changed, "is damaged at byte");
  }
}

TEST_F(Format, LostRepeatedAndSwappedStepsAreNoticed) {
  const std::string bytes = write_sample();
  const std::string start = bytes.substr(0, ends_[0]);
  const std::string second = bytes.substr(ends_[0], ends_[1] - ends_[0]);
  const std::string third = bytes.substr(ends_[1], ends_[2] - ends_[1]);
  expect_damage(start + third, "after 1 whole steps: a record is changed, missing or out of place");
  expect_damage(start + second + second, "after 2 whole steps");
  expect_damage(start + third + second, "out of place");
  expect_damage(bytes + "x", "bytes follow");
  expect_damage(bytes + bytes, "bytes follow");
}

TEST_F(Format, OtherFilesAndVersionsAreRefused) {
  std::string bytes = write_sample();
  expect_damage("<!DOCTYPE html>", "does not start as a ledger");
  bytes[kMagic.size()] = kFormatVersion + 1;
  store(reinterpret_cast<uint8_t*>(&bytes[20]), chain_checksum(0, as_bytes(bytes).first(20)));
  EXPECT_THROW(read(bytes), UsageError);

  std::filesystem::create_directory(folder_.path("rank-1.ledger"));
  Step step;
  EXPECT_THROW(Reader(folder_.path("rank-1.ledger")).next(step), DataError);
  EXPECT_THROW(Reader(folder_.path("rank-2.ledger")).next(step), IoError);
}

TEST_F(Format, RecordsWithRightChecksumsAreCheckedToo) {
  using namespace std::string_literals;
  const std::string step = std::string(41, '\0');
  const std::string no_sections(kKinds, '\xff');
  EXPECT_EQ(read(forged(RecordType::kStep, step + no_sections)), 1U);
  expect_damage(forged(RecordType{9}, ""), "no known type");
  expect_damage(forged(RecordType::kStep, step), "shorter than its content");
  expect_damage(forged(RecordType::kStep, step + no_sections + "x"), "longer than its content");
  expect_damage(forged(RecordType::kStep, "\1" + step.substr(1) + no_sections), "wrong number");
  expect_damage(forged(RecordType::kStep, step + "\3"), "names that are missing");
  expect_damage(forged(RecordType::kStep, step.substr(4) + "\1\1\0\0"s + std::string(9999, '\0')),
                "too many batches");
  expect_damage(forged(RecordType::kFacts, "\xff\xff\xff\xff"), "counts more than it holds");
  expect_damage(forged(RecordType::kNames, "\x40\0\0\0\0"s), "no valid slot");
  expect_damage(forged(RecordType::kEnd, "\7"), "no known ending");

  Encoder encoder;
  encoder.header({});
  const NameSlots slots = {std::make_shared<Names>(Strings{"w"})};
  encoder.names(0, *slots[0]);
  Step uneven;
  uneven.sections[0] = {slots[0], {1, 2}};
  encoder.step(uneven, slots);
  expect_damage(as_text(encoder.bytes()), "do not match its names");
}

TEST_F(Format, DecodersSurviveAnyPayload) {
  const std::string bytes = write_sample();
  NameSlots slots = {std::make_shared<Names>(Strings{"w", "b"})};
  Random random(Key(3));
  size_t refused = 0;
  for (size_t at = kHeaderSize; at < bytes.size();) {
    const FrameHead head = *decode_frame_head(as_bytes(bytes).subspan(at));
    for (int trial = 0; trial < 200; ++trial) {
      std::string payload = bytes.substr(at + kFrameHeadSize, head.payload_size);
      payload[random.below(payload.size())] = static_cast<char>(random.bits());
      Facts facts;
      Step step;
      NameSlots changed = slots;
      try {
        if (head.type == RecordType::kFacts) decode_facts(as_bytes(payload), facts);
        if (head.type == RecordType::kNames) decode_names(as_bytes(payload), changed);
        if (head.type == RecordType::kStep)
          decode_step(as_bytes(payload), 1 + trial % 2, slots, step);
        if (head.type == RecordType::kEnd) decode_end(as_bytes(payload), 1 + trial % 2);
      } catch (const DataError&) {
        ++refused;
      }
    }
    at += kFrameHeadSize + head.payload_size + kChecksumSize;
  }
  EXPECT_GT(refused, 100U);
}

TEST_F(Format, NothingIsOverwritten) {
  EXPECT_EQ(prepare_folder(folder_.path("new/deeper")), folder_.path("new/deeper"));
  const std::string bytes = write_sample();
  EXPECT_THROW(prepare_folder(folder_.path()), UsageError);
  EXPECT_THROW(prepare_folder(folder_.path(), 0), UsageError);
  EXPECT_NO_THROW(prepare_folder(folder_.path(), 1));
  EXPECT_THROW(prepare_folder(folder_.path(kName)), IoError);

  Writer restarted;
  restarted.open(folder_.path(), {0, 1});
  EXPECT_EQ(folder_.read(kName), bytes);
  for (const char* other : {"rank-", "rank-0.ledger~", "rank-01.ledger", "rank-x.ledger"})
    folder_.write(other);
  EXPECT_EQ(list_ledgers(folder_.path()),
            (Listing{{0, {folder_.path(kName), folder_.path("rank-0.1.ledger")}}}));
}

TEST_F(Format, ManyNamesAndBatchesStayBounded) {
  Writer writer;
  writer.open(folder_.path(), {0, 1});
  for (uint64_t step = 0; step < 200; ++step) {
    writer.add(Kind::kGradients, Strings{std::to_string(step % 90)}, Numbers{step});
    writer.add(Kind::kParameters, Strings{"always"}, Numbers{step});
    writer.finish_step(0, true);
  }
  for (uint64_t pass = 0; pass < 3000; ++pass) {
    writer.add_batch({0, false, {}, {{"batch", "int64", {1}, {pass}}}});
    writer.add(Kind::kLocalGradients, Strings{"w"}, Numbers{pass});
  }
  writer.finish_step(0, true);

  Reader reader(writer.path());
  Step step;
  for (uint64_t number = 0; number < 200; ++number) {
    ASSERT_TRUE(reader.next(step));
    ASSERT_EQ(step[Kind::kGradients].find(std::to_string(number % 90)), number);
    ASSERT_EQ(step[Kind::kParameters].find("always"), number);
  }
  ASSERT_TRUE(reader.next(step));
  EXPECT_EQ(step.earlier_batches, 3000 - Step::kMostBatches);
  EXPECT_EQ(step.batches.back().fields[0].rows[0], 2999U);
  EXPECT_EQ(step[Kind::kLocalGradients].values.size(), 1U);
}

TEST(HostFacts, HoldOnlyTheListedVariables) {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("NCCL_TOKEN", "secret", 1);
  setenv("NCCL_PROTO", "Simple", 1);
  const Facts facts = host_facts({}, "");
  unsetenv("NCCL_TOKEN");
  unsetenv("NCCL_PROTO");
  // NOLINTEND(concurrency-mt-unsafe)
  EXPECT_EQ(facts.at("env.NCCL_PROTO"), "Simple");
  for (const auto& [key, value] : facts) EXPECT_NE(value, "secret") << key;
}

TEST(HostFacts, FindTheCommit) {
  const test::TempDir root;
  root.write("repo/.git/HEAD", "ref: refs/heads/main\n");
  root.write("repo/.git/packed-refs",
             "# pack\naaa refs/heads/main2\nbbb refs/heads/main\nccc refs/heads/side\n");
  root.write("repo/src/train.py", "pass\n");
  EXPECT_EQ(host_facts({}, root.path("repo/src/train.py")).at("git.commit"), "bbb");
  root.write("repo/.git/refs/heads/main", "ddd\n");
  EXPECT_EQ(git_commit(root.path("repo/src")), "ddd");

  root.write("tree/.git", "gitdir: ../repo/.git/worktrees/tree\n");
  root.write("repo/.git/worktrees/tree/commondir", "../..\n");
  root.write("repo/.git/worktrees/tree/HEAD", "ref: refs/heads/side\n");
  EXPECT_EQ(git_commit(root.path("tree")), "ccc");
  root.write("repo/.git/worktrees/tree/HEAD", "eee\n");
  EXPECT_EQ(git_commit(root.path("tree")), "eee");
}

}  // namespace
}  // namespace stoker::ledger

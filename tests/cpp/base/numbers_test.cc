#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "stoker/base/hash.h"
#include "stoker/math/portable_math.h"
#include "stoker/math/random.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

TEST(Key, NeighboursShareNoChildren) {
  std::set<uint64_t> seen;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    for (uint64_t epoch = 0; epoch < 100; ++epoch) seen.insert(Key(seed).child(epoch).bits());
  }
  EXPECT_EQ(seen.size(), 100 * 100);
}

TEST(Random, IsUniformWhereAModuloWouldNotBe) {
  Random random(Key(1));
  constexpr uint64_t kThird = uint64_t{1} << 62;
  int low = 0;
  for (int i = 0; i < 3000; ++i) low += random.below(3 * kThird) < kThird ? 1 : 0;
  EXPECT_NEAR(low, 1000, 100);
}

TEST(Random, IncludesBothEnds) {
  Random random(Key(2));
  std::set<int> seen;
  for (int i = 0; i < 200; ++i) seen.insert(random.between(-2, 2));
  EXPECT_EQ(seen, (std::set{-2, -1, 0, 1, 2}));
}

TEST(PortableMath, IsAsCloseToLibmAsTwoLibmsAre) {
  Random random(Key(3));
  for (int i = 0; i < 5000; ++i) {
    const double x = random.uniform(-30, 30);
    ASSERT_DOUBLE_EQ(portable_exp(x), std::exp(x));
    ASSERT_DOUBLE_EQ(portable_log(std::exp(x)), std::log(std::exp(x)));
    ASSERT_DOUBLE_EQ(portable_sin(x), std::sin(x));
  }
}

TEST(PortableMath, RoundsAsPythonDoes) {
  EXPECT_EQ(round_half_even(0.5), 0);
  EXPECT_EQ(round_half_even(1.5), 2);
  EXPECT_EQ(round_half_even(-2.5), -2);
  EXPECT_EQ(round_half_even(-2.51), -3);
  EXPECT_EQ(round_half_even(1e300), INT32_MAX);
}

TEST(Hash, IsXxh3InOnePieceOrMany) {
  EXPECT_EQ(hash64({}), 0x2d06800538d394c2);
  const std::string text(5000, 'x');
  Hasher hasher;
  hasher.add(as_bytes(text).first(1234));
  hasher.add(as_bytes(text).subspan(1234));
  EXPECT_EQ(hasher.finish(), hash64(as_bytes(text)));
}

TEST(Text, KeepsUtf8AndEscapesTheRest) {
  EXPECT_EQ(printable("кот/고양이.jpg"), "кот/고양이.jpg");
  EXPECT_EQ(printable("caf\xe9\n\x1b"), "caf\\xe9\\x0a\\x1b");
  EXPECT_EQ(printable("\xc2\x9b\xe2\x80\xa8"), "\\xc2\\x9b\\xe2\\x80\\xa8");
  EXPECT_EQ(printable("\u202e\u202c"), "\\xe2\\x80\\xae\\xe2\\x80\\xac");
  EXPECT_EQ(printable("\u200c\u200d"), "\u200c\u200d");  // Persian and emoji need these.
  EXPECT_TRUE(is_utf8("кот"));
  EXPECT_FALSE(is_utf8("\xc0\xaf"));      // too long a form
  EXPECT_FALSE(is_utf8("\xed\xa0\x80"));  // a surrogate
}

}  // namespace
}  // namespace stoker

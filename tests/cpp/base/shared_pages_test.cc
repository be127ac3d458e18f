#include "stoker/os/shared_pages.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>

#include "stoker/base/error.h"

namespace stoker {
namespace {

TEST(SharedPages, GivesTheReasonWhyItCannotMap) {
  const auto map_nothing = [] { const SharedPages pages{Descriptor()}; };
  EXPECT_THAT(map_nothing,
              testing::Throws<IoError>(testing::Property(&IoError::error_number, EBADF)));
}

}  // namespace
}  // namespace stoker

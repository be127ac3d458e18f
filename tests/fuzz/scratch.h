#pragma once

#include "support/temp_dir.h"

namespace stoker::fuzz {

// For the readers and writers that take only a real path. One for the whole process.
inline const test::TempDir& scratch() {
  static const test::TempDir folder;
  return folder;
}

}  // namespace stoker::fuzz

// Lists every problem of a folder, a pack or tars in one pass (docs/reference/bad-files.md).
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset/open_images.h"

namespace stoker::inspect {

// One problem of a dataset. Its strings are printable.
struct DataProblem {
  enum class Kind : uint8_t { kBadImage, kIoError, kShard, kNoDecoder };

  Kind kind;
  std::string message;
  // The index and the file are set only for one sample's problem.
  std::optional<uint64_t> index = {};
  std::string file = {};  // the path under the dataset's root
};

struct VerifyReport {
  // None if the dataset is too damaged to open.
  std::optional<DatasetKind> kind;
  uint64_t samples = 0;
  uint64_t classes = 0;
  uint64_t bytes = 0;
  // Each sample is one of these four.
  uint64_t sound = 0;
  uint64_t bad = 0;
  uint64_t unreadable = 0;
  uint64_t unchecked = 0;
  // The formats and the rotations count only sound samples.
  std::map<std::string_view, uint64_t> formats;
  uint64_t exif_rotated = 0;

  std::vector<std::string> warnings;
  std::vector<DataProblem> problems;
};

struct VerifyOptions {
  FieldChoice fields = {};
  // Decoding threads; 0 for one on each CPU. The report does not depend on it.
  int threads = 0;

  // All run on the calling thread, and may throw to cancel.
  // Called often. `verb` is such as "Checked".
  std::function<void(std::string_view verb, uint64_t done, uint64_t total)> on_progress =
      [](std::string_view, uint64_t, uint64_t) {};
  // These get what the report will hold, as it is found.
  std::function<void(const std::string&)> on_warning = [](const std::string&) {};
  std::function<void(const DataProblem&)> on_problem = [](const DataProblem&) {};
};

// `paths` is as open_images() takes it, or a folder that holds its images directly. Throws
// UsageError if it is none of these, and IoError if it cannot be listed. `files` must outlive any
// thread that is stuck on it.
VerifyReport verify(const std::vector<std::string>& paths, const VerifyOptions& options = {},
                    FileSystem& files = system_files());

// A few lines, without the warnings and problems themselves.
std::string summary_of(const VerifyReport& report);
std::string to_json(const VerifyReport& report);

}  // namespace stoker::inspect

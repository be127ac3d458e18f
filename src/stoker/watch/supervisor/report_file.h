#pragma once

#include <string>

namespace stoker::watch {

// Where a report is written, whole or not at all, perhaps by several supervisors.
class ReportFile {
 public:
  // With an empty path, nothing is ever written. Throws IoError if the file could not be written.
  explicit ReportFile(std::string path);

  // Replaces the file's content. A pipe or a device gets only the last report. Throws IoError.
  void write(const std::string& json, bool is_last) const;

 private:
  std::string path_;
  bool is_stream_ = false;
};

}  // namespace stoker::watch

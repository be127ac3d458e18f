#pragma once

#include <string>
#include <string_view>

#include "stoker/base/bytes.h"

namespace stoker::test {

// A new folder, removed with all that it holds by the destructor. Names are relative to it.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  // Absolute, with no link in it.
  const std::string& path() const { return path_; }
  std::string path(std::string_view name) const;

  // Makes the missing folders and replaces any old content.
  void write(std::string_view name, ByteView content) const;
  void write(std::string_view name, std::string_view content = "") const;
  std::string read(std::string_view name) const;

 private:
  std::string path_;
};

}  // namespace stoker::test

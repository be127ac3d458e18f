#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "stoker/base/bytes.h"
#include "stoker/base/hash.h"
#include "stoker/storage/file_system.h"
#include "stoker/storage/tar_format.h"

namespace stoker {

using TarHeader = std::array<uint8_t, kTarBlock>;
constexpr size_t kLongestTarName = 100;

// The header that TarWriter gives a member.
TarHeader tar_header(std::string_view name, uint64_t size);

// Writes a POSIX ustar archive whose bytes depend on its members' names and content alone: each
// has mode 0644, owner 0 and time 0. For one thread.
class TarWriter {
 public:
  explicit TarWriter(std::unique_ptr<WritableFile> file);

  // Returns where the content starts in the archive. `name` has at most 100 bytes, and `content`
  // less than 8 GiB.
  uint64_t add(std::string_view name, ByteView content);
  // Ends the archive and waits until it is on the disk.
  void finish();

  uint64_t size() const { return size_; }
  // hash64 of the archive, once it is finished.
  uint64_t checksum() const { return hasher_.finish(); }

 private:
  void append(ByteView bytes);
  void pad_to(uint64_t size);
  void flush();

  std::unique_ptr<WritableFile> file_;
  Bytes unwritten_;
  Hasher hasher_;
  uint64_t size_ = 0;
};

}  // namespace stoker

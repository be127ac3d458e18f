#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/base/bytes.h"
#include "stoker/storage/read_only_file_system.h"
#include "stoker/storage/tar_window.h"

namespace stoker {

enum class MemberKind : uint8_t { kFile, kHardLink, kSymbolicLink, kSparse, kOther };

struct TarMember {
  std::string name;
  std::string link;  // what a link leads to
  MemberKind kind = MemberKind::kOther;
  uint64_t offset = 0;  // of the content
  uint64_t size = 0;
};

// Whether the bytes start with a tar's header block.
bool is_tar_header(ByteView bytes);

// Walks the headers of a V7, ustar, GNU or PAX archive, or of several that were joined by `cat`.
// For one thread. Throws IoError, and a DataError that names the file and the offset.
class TarReader {
 public:
  // `file` must outlive the reader. Its size() is not used.
  TarReader(const ReadableFile& file, std::string path);

  // The next member, or nothing at the archive's end. Only reaching the end proves that the members
  // before it are whole.
  std::optional<TarMember> next();

  // A member's bytes, valid until the next call. For a small member that next() has just given,
  // this takes no request.
  ByteView content(const TarMember& member);

 private:
  struct Extensions;

  bool find_header();
  void read_pax(std::string_view records, uint64_t header, Extensions& extensions) const;
  [[noreturn]] void reject(std::string_view cause) const;
  [[noreturn]] void reject_as_short();

  TarWindow window_;
  std::string path_;
  uint64_t position_ = 0;  // of the next header
  TarMember last_;
};

}  // namespace stoker

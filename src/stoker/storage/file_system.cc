#include "stoker/storage/file_system.h"

#include "stoker/base/error.h"

namespace stoker {

void write_file(FileSystem& files, const std::string& path, ByteView content) {
  const auto file = files.create(path);
  file->append(content);
  file->finish();
}

void replace_file(FileSystem& files, const std::string& path, std::span<const ByteView> parts) {
  const auto lock = files.try_lock(path + ".lock");
  if (!lock) return;
  const std::string draft = path + ".new";
  const auto remove_draft = [&] {
    if (files.status(draft).kind != FileKind::kMissing) files.remove(draft);
  };
  remove_draft();
  try {
    const auto file = files.create(draft);
    for (const ByteView part : parts) file->append(part);
    file->finish();
    files.rename(draft, path);
  } catch (const IoError&) {
    remove_draft();
    throw;
  }
}

}  // namespace stoker

#include "stoker/dataset/file_store.h"

#include <fmt/core.h>

#include <utility>

#include "stoker/base/text.h"
#include "stoker/image/decode.h"
#include "stoker/storage/path.h"

namespace stoker {

FileStore::FileStore(std::string root, NameTable names, FileSystem& files)
    : root_(std::move(root)), names_(std::move(names)), files_(files) {
  names_.shrink_to_fit();
}

std::string FileStore::path(uint64_t index) const { return join_path(root_, names_[index]); }

std::string FileStore::relative_path(uint64_t index) const { return std::string(names_[index]); }

std::string FileStore::name(uint64_t index) const { return printable(path(index)); }

void FileStore::read(uint64_t index, Bytes& out) const {
  read_file(files_, path(index), kMaxImageBytes, out);
}

std::unique_ptr<Source> FileStore::open(uint64_t index, ByteView bytes) const {
  try {
    return open_image(bytes);
  } catch (const ImageError& error) {
    throw explain(index, error);
  }
}

DataError FileStore::explain(uint64_t index, const ImageError& error) const {
  return DataError(
      fmt::format("{} {}.\nReplace or remove the file. `stoker pack` lists all such files of a "
                  "folder in one run.",
                  name(index), error.what()));
}

}  // namespace stoker

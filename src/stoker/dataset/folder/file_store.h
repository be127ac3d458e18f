#pragma once

#include <string>

#include "stoker/dataset/store/cacheable.h"
#include "stoker/dataset/store/name_table.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/storage/file_system.h"

namespace stoker {

// Image files read in place. root() and names() are its whole state: a store made from them is
// equal, and making it touches no file.
class FileStore final : public SampleStore, public Cacheable {
 public:
  // `root` is absolute, and `names` are relative to it. It is empty if the names are whole URLs, or
  // URLs and absolute paths. `files` must outlive the store.
  FileStore(std::string root, NameTable names, ReadOnlyFileSystem& files = system_files());

  const std::string& root() const { return root_; }
  const NameTable& names() const { return names_; }
  // Absolute, as the file system spells it.
  std::string path(uint64_t index) const;

  uint64_t size() const override { return names_.size(); }
  std::string relative_path(uint64_t index) const override;
  std::string name(uint64_t index) const override;
  void begin_pass() const override;
  void read(uint64_t index, Bytes& out) const override;
  bool reads_are_cheap() const override { return false; }
  std::string repair_hint(uint64_t index) const override;

  uint64_t key(uint64_t index) const override;
  // From the file's size and times.
  std::optional<uint64_t> version(uint64_t index) const override;
  bool versions_are_remote() const override;
  std::optional<uint64_t> read_version(uint64_t index, Bytes& out) const override;

 private:
  std::string root_;
  NameTable names_;
  ReadOnlyFileSystem& files_;
};

}  // namespace stoker

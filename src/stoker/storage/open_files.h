#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "stoker/storage/read_only_file_system.h"

namespace stoker {

// Keeps numbered files open for an IndexedFiles, while all OpenFiles of the process together
// hold less than half of its descriptor limit. The rest are opened for each read: under shuffling,
// closing one file to keep another gains nothing. It has no lock, so threads do not contend and a
// forked child cannot inherit a held one.
class OpenFiles {
 public:
  explicit OpenFiles(size_t count);
  OpenFiles(const OpenFiles&) = delete;
  OpenFiles& operator=(const OpenFiles&) = delete;
  ~OpenFiles();

  // Whether the limit leaves room for all of these files.
  bool all_fit() const { return kept_.size() <= budget_; }

  // Null unless that file is kept open. Valid as long as this object.
  const ReadableFile* kept(size_t number) const {
    return kept_[number].load(std::memory_order_acquire);
  }

  // Keeps the file open, if that number has none and there is room.
  void offer(size_t number, std::unique_ptr<ReadableFile> file) const;

  // Makes the next read open the file anew. Other threads may be reading the old one, so it stays
  // open as long as this object.
  void forget(size_t number) const;

 private:
  struct Forgotten {
    std::unique_ptr<ReadableFile> file;
    Forgotten* next = nullptr;
  };

  size_t budget_;
  mutable std::vector<std::atomic<ReadableFile*>> kept_;  // owned
  mutable std::atomic<Forgotten*> forgotten_ = nullptr;   // the start of a list that it owns
};

}  // namespace stoker

#include "stoker/storage/open_files.h"

#include <utility>

#include "stoker/base/error.h"
#include "stoker/base/thread.h"

namespace stoker {
namespace {

std::atomic<size_t> kept_in_process{0};

// Closing a file of NFS 4 asks the server, which may be dead.
constexpr std::chrono::milliseconds kPatienceWithClosing{500};

}  // namespace

OpenFiles::OpenFiles(size_t count, Opener open)
    : open_(std::move(open)), budget_(descriptor_limit() / 2), kept_(count) {}

OpenFiles::~OpenFiles() {
  auto files = std::make_shared<std::vector<std::unique_ptr<ReadableFile>>>();
  for (const auto& slot : kept_) {
    if (ReadableFile* file = slot.load()) files->emplace_back(file);
  }
  if (files->empty()) return;
  kept_in_process -= files->size();
  try {
    const ThreadGroup closer;
    closer.start("stoker-close", [files] { files->clear(); });
    closer.wait(kPatienceWithClosing);
  } catch (const IoError&) {
    return;  // With no thread to be had, this one closes them.
  }
}

size_t OpenFiles::read(size_t number, uint64_t offset, std::span<uint8_t> out) const {
  if (const ReadableFile* file = kept_[number].load(std::memory_order_acquire)) {
    return file->read(offset, out);
  }
  std::unique_ptr<ReadableFile> file = open_(number);
  file->expect_scattered_reads();
  const size_t count = file->read(offset, out);
  offer(number, std::move(file));
  return count;
}

void OpenFiles::offer(size_t number, std::unique_ptr<ReadableFile> file) const {
  ReadableFile* none = nullptr;
  if (kept_in_process++ < budget_ && kept_[number].compare_exchange_strong(none, file.get())) {
    [[maybe_unused]] const ReadableFile* owned_by_slot = file.release();
  } else {
    --kept_in_process;
  }
}

}  // namespace stoker

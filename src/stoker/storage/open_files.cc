#include "stoker/storage/open_files.h"

#include <sys/resource.h>

#include <utility>

namespace stoker {
namespace {

std::atomic<size_t> kept_in_process{0};

size_t descriptor_budget() {
  rlimit limit = {};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur / 2 : 0;
}

}  // namespace

OpenFiles::OpenFiles(size_t count, Opener open)
    : open_(std::move(open)), budget_(descriptor_budget()), kept_(count) {}

OpenFiles::~OpenFiles() {
  for (const auto& slot : kept_) {
    const std::unique_ptr<ReadableFile> file(slot.load());
    if (file) --kept_in_process;
  }
}

size_t OpenFiles::read(size_t number, uint64_t offset, std::span<uint8_t> out) const {
  if (const ReadableFile* file = kept_[number].load(std::memory_order_acquire)) {
    return file->read(offset, out);
  }
  std::unique_ptr<ReadableFile> file = open_(number);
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

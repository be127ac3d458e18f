#include "stoker/storage/open_files.h"

#include <algorithm>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/os/descriptor_limit.h"
#include "stoker/os/thread.h"

namespace stoker {
namespace {

std::atomic<size_t> kept_in_process{0};

// Closing a file of NFS 4 asks the server, which may be dead.
constexpr std::chrono::milliseconds kPatienceWithClosing{500};

}  // namespace

OpenFiles::OpenFiles(size_t count) : budget_(descriptor_limit() / 2), kept_(count) {}

OpenFiles::~OpenFiles() {
  const size_t count =
      std::ranges::count_if(kept_, [](const auto& slot) { return slot != nullptr; });
  Forgotten* const forgotten = forgotten_;
  if (count == 0 && forgotten == nullptr) return;
  kept_in_process -= count;
  using Slots = decltype(kept_);
  const auto close_all = [forgotten](const Slots& slots) {
    for (const auto& slot : slots) delete slot.load();
    for (Forgotten* one = forgotten; one != nullptr; --kept_in_process) {
      delete std::exchange(one, one->next);
    }
  };
  std::shared_ptr<Slots> slots;
  try {
    const ThreadGroup closer;
    slots = std::make_shared<Slots>(std::move(kept_));
    closer.start("stoker-close", [close_all, slots] { close_all(*slots); });
    closer.wait(kPatienceWithClosing);
  } catch (const std::exception&) {
    close_all(slots ? *slots : kept_);  // With no thread to be had, this one closes them.
  }
}

void OpenFiles::forget(size_t number) const {
  auto one = std::make_unique<Forgotten>();
  one->file.reset(kept_[number].exchange(nullptr));
  if (!one->file) return;
  Forgotten* const added = one.release();
  added->next = forgotten_.exchange(added);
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

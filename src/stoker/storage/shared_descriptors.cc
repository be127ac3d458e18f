#include "stoker/storage/shared_descriptors.h"

#include <pthread.h>

#include <map>
#include <mutex>
#include <utility>

namespace stoker {
namespace {

struct SharedDescriptors {
  // Never destroyed, since a thread may open a file while the process exits.
  static SharedDescriptors& of_process() {
    static auto* const all = new SharedDescriptors;
    return *all;
  }

  // No request to a file system is made under it, so a fork never waits for long.
  std::mutex mutex;
  // Guarded by mutex. While a descriptor is open, no other file can get its file's id.
  std::map<FileId, std::weak_ptr<const Descriptor>> by_file;
};

void lock_shared_descriptors() { SharedDescriptors::of_process().mutex.lock(); }
void unlock_shared_descriptors() { SharedDescriptors::of_process().mutex.unlock(); }

[[maybe_unused]] const int kUnlockedInChild =
    pthread_atfork(lock_shared_descriptors, unlock_shared_descriptors, unlock_shared_descriptors);

}  // namespace

std::shared_ptr<const Descriptor> share_descriptor(FileId id, Descriptor file) {
  auto offered = std::make_shared<const Descriptor>(std::move(file));
  SharedDescriptors& all = SharedDescriptors::of_process();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.by_file, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const Descriptor>& known = all.by_file[id];
  if (std::shared_ptr<const Descriptor> shared = known.lock()) return shared;
  known = offered;
  return offered;
}

}  // namespace stoker

#include "stoker/os/shared_pages.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include "stoker/base/error.h"

namespace stoker {
namespace {

[[noreturn]] void cannot_share(size_t size) {
  const int error = errno;
  throw IoError::cannot(
      error, fmt::format("share {} bytes between processes", size),
      "Use fewer workers or smaller batches, or raise the limit (see ulimit -a).");
}

Descriptor nameless_file() {
#ifdef __linux__
  return Descriptor(memfd_create("stoker", MFD_CLOEXEC));
#else
  // Not shm_open(): its size would be rounded up to whole pages, and the size is part of the
  // message.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  std::string path = (error ? "/tmp" : folder) / "stoker.XXXXXX";
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file) unlink(path.c_str());
  return file;
#endif
}

#ifdef MAP_POPULATE
constexpr int kPopulate = MAP_POPULATE;
#else
constexpr int kPopulate = 0;
#endif

}  // namespace

Descriptor make_shared_memory(size_t size) {
  Descriptor memory = nameless_file();
  if (!memory || ftruncate(memory.number(), static_cast<off_t>(size)) != 0) cannot_share(size);
  return memory;
}

SharedPages::SharedPages(const Descriptor& memory, Faults faults) {
  struct stat status{};
  if (fstat(memory.number(), &status) != 0) cannot_share(0);
  const auto size = static_cast<size_t>(status.st_size);
  const int flags = MAP_SHARED | (faults == Faults::kUpFront ? kPopulate : 0);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, memory.number(), 0);
  if (pages == MAP_FAILED) cannot_share(size);
  bytes_ = {static_cast<uint8_t*>(pages), size};
}

SharedPages::~SharedPages() { munmap(bytes_.data(), bytes_.size()); }

}  // namespace stoker

#include "stoker/watch/supervisor/report_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "stoker/base/descriptor.h"
#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker::watch {
namespace {

[[noreturn]] void fail_to_write_report(const std::string& path) {
  const int error = errno;
  throw IoError::cannot(error, "write the report " + printable(path),
                        "Give --report another path.");
}

std::string draft_beside(const std::string& path) {
  return fmt::format("{}.stoker-{:08x}", path.substr(0, path.rfind('/') + 1),
                     std::random_device()());
}

}  // namespace

ReportFile::ReportFile(std::string path) : path_(std::move(path)) {
  if (path_.empty()) return;
  struct stat status{};
  if (stat(path_.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    errno = EISDIR;
    fail_to_write_report(path_);
  }
  is_stream_ = lstat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  if (is_stream_) return;
  const std::string draft = draft_beside(path_);
  if (!Descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))) {
    fail_to_write_report(path_);
  }
  unlink(draft.c_str());
}

void ReportFile::write(const std::string& json, bool is_last) const {
  if (path_.empty() || (is_stream_ && !is_last)) return;
  const std::string target = is_stream_ ? path_ : draft_beside(path_);
  // /dev/stdout may be the job's log.
  const int how = !is_stream_ ? O_EXCL : path_.starts_with("/dev/") ? O_APPEND : O_TRUNC;
  Descriptor file(open(target.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | how, 0666));
  std::string_view rest = json;
  for (ssize_t count = 0;
       file && !rest.empty() && (count = ::write(file.number(), rest.data(), rest.size())) > 0;) {
    rest.remove_prefix(static_cast<size_t>(count));
  }
  if (rest.empty() && close(file.release()) == 0 &&
      (is_stream_ || rename(target.c_str(), path_.c_str()) == 0)) {
    return;
  }
  const int error = errno;
  if (!is_stream_) unlink(target.c_str());
  errno = error;
  fail_to_write_report(path_);
}

}  // namespace stoker::watch

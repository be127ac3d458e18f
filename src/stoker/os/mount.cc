#include "stoker/os/mount.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <sstream>

#ifdef __APPLE__
#include <sys/mount.h>
#endif

#include "stoker/os/system_paths.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

// The table writes a space as \040.
std::string unescaped_field(std::string_view field) {
  std::string result;
  for (size_t i = 0; i < field.size(); ++i) {
    const std::string_view digits = field.substr(i + 1, 3);
    if (field[i] == '\\' && digits.size() == 3 &&
        digits.find_first_not_of("01234567") == std::string_view::npos) {
      result += static_cast<char>(std::stoi(std::string(digits), nullptr, 8));
      i += 3;
    } else {
      result += field[i];
    }
  }
  return result;
}

bool mount_holds(std::string_view point, std::string_view path) {
  if (point.empty() || !path.starts_with(point)) return false;
  return point.back() == '/' || path.size() == point.size() || path[point.size()] == '/';
}

}  // namespace

bool Mount::is_remote() const {
  constexpr std::array kRemote = {"nfs",  "cifs",    "smb",   "lustre", "gpfs", "beegfs",
                                  "ceph", "weka",    "panfs", "afs",    "9p",   "virtiofs",
                                  "fuse", "macfuse", "afp",   "webdav", "s3",   "http"};
  return type != "fuseblk" &&
         std::ranges::any_of(kRemote, [&](const char* name) { return type.starts_with(name); });
}

bool Mount::updates_folder_times() const {
  return type == "fuseblk" || type.find("fuse") == std::string::npos;
}

bool Mount::keeps_inode_numbers() const {
  constexpr std::array kForgetful = {"fuse", "fat", "msdos"};
  return std::ranges::none_of(
      kForgetful, [&](const char* name) { return type.find(name) != std::string::npos; });
}

bool device_keeps_inode_numbers(uint64_t device, const std::string& path) {
  // Each is 0 while free, and else holds a device's number above a 1 and the answer.
  static constinit std::array<std::atomic<uint64_t>, 256> answers{};
  const uint64_t key = device << 2 | 2;
  for (std::atomic<uint64_t>& answer : answers) {
    uint64_t found = answer;
    if (found == 0) {
      const uint64_t own = key | (mount_of(path).keeps_inode_numbers() ? 1 : 0);
      if (answer.compare_exchange_strong(found, own)) found = own;
    }
    if ((found & ~uint64_t{1}) == key) return (found & 1) != 0;
  }
  return false;
}

Mount find_mount(std::string_view table, std::string_view path) {
  Mount found;
  std::istringstream lines{std::string(table)};
  for (std::string line; std::getline(lines, line);) {
    std::string source, point, type;
    if (!(std::istringstream(line) >> source >> point >> type)) continue;
    point = unescaped_field(point);
    // Of two on one point, the later covers the earlier.
    if (mount_holds(point, path) && point.size() >= found.point.size()) {
      found = {unescaped_field(type), unescaped_field(source), point};
    }
  }
  return found;
}

Mount mount_of(const std::string& path) {
  if (const std::string_view scheme = url_scheme(path); !scheme.empty()) {
    return {std::string(scheme), std::string(url_authority(path)), std::string(url_origin(path))};
  }
  std::error_code error;
  const std::filesystem::path real =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (error) return {};
#ifdef __APPLE__
  struct statfs facts = {};
  // A folder that is yet to be made will lie where its parent does.
  for (std::filesystem::path place = real; statfs(place.c_str(), &facts) != 0;
       place = place.parent_path()) {
    if (errno != ENOENT || place == place.root_path()) return {};
  }
  return {facts.f_fstypename, facts.f_mntfromname, facts.f_mntonname};
#else
  return find_mount(read_kernel_file("/proc/self/mounts"), real.native());
#endif
}

}  // namespace stoker

#pragma once

#include <string>
#include <string_view>

namespace stoker {

// The file system that holds a path. Empty where that is unknown.
struct Mount {
  std::string type;    // "ext4", "nfs4", "fuse.sshfs"
  std::string source;  // "/dev/sda1", "server:/export"
  std::string point;

  // Whether it is known to lie across a network, or behind FUSE.
  bool is_remote() const;
};

// Resolves the path's links, so it can block on a dead mount.
Mount mount_of(const std::string& path);

// The same for an absolute path without links, by a table in the form of /proc/self/mounts.
Mount find_mount(std::string_view table, std::string_view path);

}  // namespace stoker

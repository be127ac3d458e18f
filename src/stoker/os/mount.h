#pragma once

#include <cstdint>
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
  // Whether a folder's times change with its entries. FUSE mounts of object stores make them up.
  bool updates_folder_times() const;
  // Whether a file keeps its inode number. FUSE and FAT may give it another at each lookup.
  bool keeps_inode_numbers() const;
};

// The mount that holds `path`. It resolves symbolic links, so it can block on a dead mount.
Mount mount_of(const std::string& path);

// mount_of(path).keeps_inode_numbers(), for a path on that device. It looks only once for each
// device. Any thread may call it, also in a forked child.
bool device_keeps_inode_numbers(uint64_t device, const std::string& path);

// Like mount_of(), for an absolute path without links, by a table in the form of /proc/self/mounts.
Mount find_mount(std::string_view table, std::string_view path);

}  // namespace stoker

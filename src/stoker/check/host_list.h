// The hosts of a job, written as Open MPI's mpirun takes them. Failures are UsageError.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stoker::check {

// `name` and `user` hold nothing that a shell or a program's options would give a meaning.
struct HostEntry {
  std::string login() const { return user.empty() ? name : user + '@' + name; }

  bool operator==(const HostEntry&) const = default;

  std::string name;
  std::string user{};
  int ssh_port = 0;
  int slots = 1;
};

// Each host comes once, where it was first named, with the sum of its slots.
class HostList {
 public:
  // The argument of -H: "h1,user@h2:4".
  void add_list(std::string_view list);
  // The content of a host file. `path` is for messages.
  void add_file(std::string_view content, std::string_view path);

  std::vector<HostEntry> entries() const;

 private:
  void add(const HostEntry& entry);
  void add_line(std::string_view line);

  std::vector<HostEntry> entries_;
  std::vector<std::string> excluded_;
};

}  // namespace stoker::check

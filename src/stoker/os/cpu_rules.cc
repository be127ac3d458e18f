#include "stoker/os/cpu_rules.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"

namespace stoker {
namespace {

bool lists(std::string_view list, std::string_view item) {
  return std::ranges::count(split(list, ','), item) > 0;
}

// The process's group in the unified hierarchy, or in the v1 hierarchy with the cpu controller.
std::optional<std::string_view> own_group(std::string_view groups, bool unified) {
  for (const std::string_view line : split(groups, '\n')) {  // ID:CONTROLLERS:PATH
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view controllers = line.substr(first + 1, second - first - 1);
    if (unified ? controllers.empty() : lists(controllers, "cpu")) return line.substr(second + 1);
  }
  return std::nullopt;
}

std::optional<double> quota_in(const std::string& folder, bool unified, const Lookup& file) {
  const std::string text = file(folder + (unified ? "/cpu.max" : "/cpu.cfs_quota_us"));
  const auto quota = leading_integer<int64_t>(text, 0);
  if (quota <= 0) return std::nullopt;
  const auto period = leading_integer<int64_t>(
      unified ? text.substr(text.find(' ') + 1) : file(folder + "/cpu.cfs_period_us"), 0);
  if (period <= 0) return std::nullopt;
  return static_cast<double>(quota) / static_cast<double>(period);
}

std::vector<std::string> without_digits(std::vector<std::string> command) {
  for (std::string& word : command)
    std::erase_if(word, [](char c) { return '0' <= c && c <= '9'; });
  return command;
}

}  // namespace

std::optional<double> cgroup_quota(const Lookup& file) {
  const std::string groups = file("/proc/self/cgroup");
  const std::string mounts = file("/proc/self/mountinfo");
  std::optional<double> tightest;
  for (const std::string_view mount : split(mounts, '\n')) {
    // ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::vector<std::string_view> fields = split(mount, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    const bool unified = type == "cgroup2";
    if (!unified && !(type == "cgroup" && lists(fields.back(), "cpu"))) continue;
    const auto group = own_group(groups, unified);
    if (!group) continue;

    // A container sees only the part of the hierarchy below the mount's root.
    const std::string_view root = fields[3] == "/" ? "" : fields[3];
    std::string_view path = group->starts_with(root) ? group->substr(root.size()) : "";
    if (path == "/" || !path.starts_with('/')) path = "";
    for (;; path = path.substr(0, path.rfind('/'))) {
      const auto quota = quota_in(std::string(fields[4]).append(path), unified, file);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (path.empty()) break;
    }
  }
  return tightest;
}

LocalRanks ranks_among(const Relative& self, const std::vector<Relative>& others, int group_size) {
  const std::vector<std::string> command = without_digits(self.command);
  const int own_rank = std::max(leading_integer(self.local_rank, 0), 0);
  int last_rank = own_rank;
  int alike = 1;
  LocalRanks ranks;
  for (const Relative& other : others) {
    const int rank = leading_integer(other.local_rank, 0);
    last_rank = std::max(last_rank, rank);
    ranks.started_by_this |= other.is_child && rank > own_rank;
    alike += !other.is_child && without_digits(other.command) == command ? 1 : 0;
  }
  ranks.count =
      last_rank > 0 ? std::min(last_rank, group_size - 1) + 1 : std::min(alike, group_size);
  return ranks;
}

LocalRanks ranks_sharing_cpus(const Lookup& variable, const std::optional<LocalRanks>& seen) {
  LocalRanks ranks = local_ranks(variable);
  if (ranks.is_stated) return ranks;
  if (seen) return *seen;
  ranks.count = ranks_on_loopback(variable);
  return ranks;
}

int cpu_share(const CpuFacts& cpus, const LocalRanks& ranks) {
  const int launchers = ranks.started_by_this ? cpus.affinity : cpus.parent_affinity;
  const int common = ranks.placed_on_host ? ranks.allotted_cpus.value_or(cpus.host) : launchers;
  double share = std::min(cpus.affinity, std::max(common, cpus.affinity) / ranks.count);
  if (cpus.quota) share = std::min(share, std::ceil(*cpus.quota / ranks.count));
  return std::max(1, static_cast<int>(share));
}

}  // namespace stoker

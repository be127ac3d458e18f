#include "stoker/os/cpu_count.h"

#include <gtest/gtest.h>

#include <map>
#include <thread>

#include "stoker/os/cpu_rules.h"

namespace stoker {
namespace {

using Texts = std::map<std::string, std::string>;

Lookup lookup(Texts texts) {
  return [texts = std::move(texts)](const std::string& name) {
    return texts.contains(name) ? texts.at(name) : "";
  };
}

int share(const CpuFacts& cpus, Texts variables) {
  return cpu_share(cpus, ranks_sharing_cpus(lookup(std::move(variables)), {}));
}

CpuFacts on_64_cpus(int affinity, int parent_affinity, std::optional<double> quota = {}) {
  return {affinity, parent_affinity, 64, quota};
}

TEST(CgroupQuota, TakesTheTightestAncestorInV2) {
  Texts files = {
      {"/proc/self/cgroup", "0::/pods/a/b\n"},
      {"/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"},
      {"/sys/fs/cgroup/pods/a/b/cpu.max", "max 100000\n"}};
  EXPECT_EQ(cgroup_quota(lookup(files)), std::nullopt);
  files["/sys/fs/cgroup/pods/a/cpu.max"] = "800000 100000\n";
  files["/sys/fs/cgroup/pods/cpu.max"] = "125000 50000\n";
  EXPECT_EQ(cgroup_quota(lookup(files)), 2.5);
}

TEST(CgroupQuota, FindsAContainersGroupInV1) {
  Texts files = {{"/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/x/job\n0::/\n"},
                 {"/proc/self/mountinfo",
                  "31 24 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                  "32 24 0:28 /docker/x /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"},
                 {"/cg/cpu/job/cpu.cfs_quota_us", "-1\n"},
                 {"/cg/cpu/job/cpu.cfs_period_us", "100000\n"},
                 {"/cg/cpu/cpu.cfs_quota_us", "300000\n"},
                 {"/cg/cpu/cpu.cfs_period_us", "100000\n"}};
  EXPECT_EQ(cgroup_quota(lookup(files)), 3.0);
  files["/cg/cpu/job/cpu.cfs_quota_us"] = "50000\n";
  EXPECT_EQ(cgroup_quota(lookup(files)), 0.5);
  EXPECT_EQ(cgroup_quota(lookup({})), std::nullopt);
}

TEST(CpuShare, IsTheAffinityWithinTheQuota) {
  EXPECT_EQ(share(on_64_cpus(16, 64), {}), 16);
  EXPECT_EQ(share(on_64_cpus(64, 8), {}), 64);
  EXPECT_EQ(share(on_64_cpus(16, 64, 2.5), {}), 3);
  EXPECT_EQ(share(on_64_cpus(16, 64, 0.1), {}), 1);
  EXPECT_EQ(share(on_64_cpus(16, 16), {{"LOCAL_WORLD_SIZE", "many"}}), 16);
}

TEST(CpuShare, DividesAmongTorchrunsRanks) {
  const Texts four = {{"LOCAL_WORLD_SIZE", "4"}};
  EXPECT_EQ(share(on_64_cpus(64, 64), four), 16);
  EXPECT_EQ(share(on_64_cpus(16, 16), four), 4);   // torchrun under taskset
  EXPECT_EQ(share(on_64_cpus(16, 64), four), 16);  // each rank bound
  EXPECT_EQ(share(on_64_cpus(64, 64, 8), four), 2);
  EXPECT_EQ(share(on_64_cpus(2, 2), four), 1);
  EXPECT_EQ(share(on_64_cpus(32, 32),
                  {{"LOCAL_WORLD_SIZE", "4"}, {"SLURM_STEP_TASKS_PER_NODE", "1(x2)"}}),
            8);
}

TEST(CpuShare, DoesNotDivideWhatMpiHasBound) {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) {
    EXPECT_EQ(share(on_64_cpus(64, 64), {{name, "8"}}), 8);
    EXPECT_EQ(share(on_64_cpus(32, 32), {{name, "8"}}), 8);  // four ranks a socket
    EXPECT_EQ(share(on_64_cpus(8, 8), {{name, "8"}}), 8);
    EXPECT_EQ(share(on_64_cpus(2, 2), {{name, "8"}}), 2);
  }
}

TEST(CpuShare, ReadsSlurmsCountForThisNode) {
  const auto on_node = [](const char* node, int affinity) {
    return share(on_64_cpus(affinity, affinity), {{"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"},
                                                  {"SLURM_NODEID", node},
                                                  {"SLURM_CPUS_ON_NODE", "24"}});
  };
  EXPECT_EQ(on_node("0", 24), 6);
  EXPECT_EQ(on_node("1", 6), 6);
  EXPECT_EQ(on_node("2", 24), 8);
  EXPECT_EQ(share(on_64_cpus(24, 24), {{"SLURM_TASKS_PER_NODE", "4"}}), 24);
}

TEST(CpuShare, DividesAmongRanksThatMeetOnTheLoopbackAddress) {
  Texts lightning = {{"LOCAL_RANK", "0"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "127.0.0.1"}};
  EXPECT_EQ(share(on_64_cpus(64, 64), lightning), 16);
  // Kubernetes' operators give that address to the first of several hosts.
  EXPECT_EQ(ranks_sharing_cpus(lookup(lightning), LocalRanks()).count, 1);
  lightning["MASTER_ADDR"] = "node1";
  EXPECT_EQ(share(on_64_cpus(64, 64), lightning), 64);
}

TEST(RanksAmong, AreThoseThatLightningsFirstRankStarted) {
  const Relative first = {false, {"python", "train.py"}, ""};
  const auto later = [](const char* rank, bool is_child) {
    return Relative{is_child, {"/bin/python", "/job/train.py"}, rank};
  };
  const Relative worker = {true, first.command, ""};
  const LocalRanks ranks =
      ranks_among(first, {later("1", true), worker, later("3", true), later("2", true)}, 8);
  EXPECT_EQ(ranks.count, 4);
  EXPECT_EQ(cpu_share(on_64_cpus(16, 64), ranks), 4);  // The script ran under taskset.
  EXPECT_EQ(ranks_among(later("3", false), {later("1", false), later("2", false)}, 8).count, 4);
  EXPECT_EQ(ranks_among(first, {worker, worker}, 8).count, 1);
}

TEST(RanksAmong, AreTheSiblingsWithTheSameCommand) {
  const auto spawned = [](const char* code) { return Relative{false, {"python", "-c", code}, ""}; };
  const std::vector<Relative> others = {spawned("spawn_main(pipe_handle=11)"), spawned("track(5)"),
                                        spawned("spawn_main(pipe_handle=9)")};
  const Relative self = spawned("spawn_main(pipe_handle=7)");
  EXPECT_EQ(ranks_among(self, others, 6).count, 3);
  EXPECT_EQ(ranks_among(self, others, 2).count, 2);
  const LocalRanks seen = ranks_among(self, others, 6);
  EXPECT_EQ(ranks_sharing_cpus(lookup({{"SLURM_STEP_TASKS_PER_NODE", "1"}}), seen).count, 3);
  EXPECT_EQ(ranks_sharing_cpus(lookup({{"LOCAL_WORLD_SIZE", "1"}}), seen).count, 1);
}

TEST(Launcher, TheInnermostGivesThePlace) {
  Texts variables = {{"SLURM_PROCID", "5"}, {"SLURM_NTASKS", "8"}};
  EXPECT_EQ(launcher_place(lookup(variables)), std::nullopt);  // a batch script
  EXPECT_EQ(launcher_rank(lookup(variables)), 5);
  variables["SLURM_STEP_NUM_TASKS"] = "8";
  EXPECT_EQ(launcher_place(lookup(variables)), (Place{5, 8}));
  variables.insert(
      {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}, {"LOCAL_RANK", "1"}, {"WORLD_SIZE", "2"}});
  EXPECT_EQ(launcher_place(lookup(variables)), (Place{3, 4}));
  variables["NODE_RANK"] = "0";
  EXPECT_EQ(launcher_place(lookup(variables)), (Place{1, 2}));
  EXPECT_EQ(place_by(Launcher::kTorch, lookup(variables)), std::nullopt);
  variables["RANK"] = "0";
  EXPECT_EQ(launcher_place(lookup(variables)), (Place{0, 2}));
  EXPECT_EQ(place_by(Launcher::kSlurm, lookup(variables)), (Place{5, 8}));
}

TEST(Launcher, ARankOutsideTheWorldIsNoPlace) {
  for (const char* rank : {"", "x", "-1", "2", "99999999999"}) {
    EXPECT_EQ(launcher_place(lookup({{"RANK", rank}, {"WORLD_SIZE", "2"}})), std::nullopt) << rank;
  }
}

TEST(CpuCount, FitsThisMachine) {
  EXPECT_GE(rank_cpus(), 1);
  EXPECT_LE(rank_cpus(), process_cpus());
  EXPECT_LE(process_cpus(), static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace
}  // namespace stoker

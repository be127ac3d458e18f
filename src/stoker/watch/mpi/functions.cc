#include "stoker/watch/mpi/functions.h"

#include <cctype>

#include "stoker/base/error.h"

namespace stoker::watch::mpi {
namespace {

class Table {
 public:
  Table() {
    add_messages();
    add_collectives();
    add_requests();
    add_communicators();
    ensure(functions.size() <= kMostFunctions, "too many MPI functions are followed");
  }

  std::vector<Function> functions;

 private:
  // Also adds the function of MPI 4 whose counts have 64 bits. Not every such name exists.
  void add_with_wide(Function function) {
    functions.push_back(function);
    function.name += "_c";
    function.has_wide_count = true;
    functions.push_back(function);
  }

  // Also adds the function that does not block, whose request follows the communicator.
  void add_posting(Function function) {
    add_with_wide(function);
    function.name[0] = static_cast<char>(std::tolower(function.name[0]));
    function.name.insert(0, "I");
    function.request = function.communicator + 1;
    function.status = -1;
    add_with_wide(function);
  }

  void add_messages() {
    for (const char* name : {"Send", "Ssend", "Bsend", "Rsend"}) {
      add_posting({name, Action::kPost, OpKind::kSend, 5, 3, 1});
    }
    add_posting({"Recv", Action::kPost, OpKind::kRecv, 5, 3, -1, -1, 6});
    add_with_wide({"Sendrecv", Action::kExchange, OpKind::kSend, 10, 3, 1, -1, 11, 8});
    add_with_wide({"Sendrecv_replace", Action::kExchange, OpKind::kSend, 7, 3, 1, -1, 8, 5});
    functions.push_back({"Mprobe", Action::kPost, OpKind::kRecv, 2, 0, -1, -1, 4});
    functions.push_back({"Probe", Action::kProbe, OpKind::kRecv, 2, 0, -1, -1, 3});
    functions.push_back({"Improbe", Action::kTake, OpKind::kRecv, 2, 0, -1, -1, 5, 3});
    for (const char* name : {"Send_init", "Ssend_init", "Bsend_init", "Rsend_init", "Recv_init"}) {
      add_with_wide({.name = name, .action = Action::kUncounted, .communicator = 5});
    }
    add_with_wide({.name = "Isendrecv", .action = Action::kUncounted, .communicator = 10});
    add_with_wide({.name = "Isendrecv_replace", .action = Action::kUncounted, .communicator = 7});
  }

  // Only a reduction's sizes are compared. Elsewhere, programs get away with unequal ones.
  void add_collectives() {
    const auto add = [&](const char* name, OpKind kind, int communicator, bool has_root,
                         int count = -1) {
      add_posting(
          {name, Action::kPost, kind, communicator, has_root ? communicator - 1 : -1, count});
    };
    add("Barrier", OpKind::kBarrier, 0, false);
    add("Bcast", OpKind::kBroadcast, 4, true);
    add("Reduce", OpKind::kReduce, 6, true, 2);
    add("Allreduce", OpKind::kAllReduce, 5, false, 2);
    add("Scan", OpKind::kScan, 5, false, 2);
    add("Exscan", OpKind::kScan, 5, false, 2);
    add("Gather", OpKind::kGather, 7, true);
    add("Gatherv", OpKind::kGather, 8, true);
    add("Scatter", OpKind::kScatter, 7, true);
    add("Scatterv", OpKind::kScatter, 8, true);
    add("Allgather", OpKind::kAllGather, 6, false);
    add("Allgatherv", OpKind::kAllGather, 7, false);
    add("Alltoall", OpKind::kAllToAll, 6, false);
    add("Alltoallv", OpKind::kAllToAll, 8, false);
    add("Alltoallw", OpKind::kAllToAll, 8, false);
    add("Reduce_scatter", OpKind::kReduceScatter, 5, false);
    add("Reduce_scatter_block", OpKind::kReduceScatter, 5, false);
  }

  void add_requests() {
    const auto add = [&](const char* name, Action action, bool has_many) {
      functions.push_back({.name = name,
                           .action = action,
                           .count = has_many ? 0 : -1,
                           .request = has_many ? 1 : 0});
    };
    add("Wait", Action::kWaitAll, false);
    add("Waitall", Action::kWaitAll, true);
    for (const char* name : {"Waitany", "Waitsome"}) add(name, Action::kWaitAny, true);
    add("Test", Action::kTest, false);
    for (const char* name : {"Testall", "Testany", "Testsome"}) add(name, Action::kTest, true);
    for (const char* name : {"Cancel", "Request_free"}) add(name, Action::kAbandon, false);
  }

  void add_communicators() {
    const auto derive = [&](const char* name, int result) {
      functions.push_back({.name = name,
                           .action = Action::kDerive,
                           .kind = OpKind::kNewGroup,
                           .communicator = 0,
                           .other = result});
    };
    derive("Comm_dup", 1);
    derive("Comm_dup_with_info", 2);
    derive("Comm_create", 2);
    derive("Comm_split", 3);
    derive("Comm_split_type", 4);
    derive("Cart_create", 5);
    derive("Cart_sub", 2);
    derive("Graph_create", 5);
    derive("Dist_graph_create", 8);
    derive("Dist_graph_create_adjacent", 9);
    for (const char* name : {"Comm_free", "Comm_disconnect"})
      functions.push_back({name, Action::kFree});
    for (const char* name : {"Init", "Init_thread"})
      functions.push_back({name, Action::kInitialize});
    functions.push_back({"Finalize", Action::kFinalize});
  }
};

}  // namespace

const std::vector<Function>& followed_functions() {
  // Never destroyed, since MPI is finalized while the process exits.
  static const Table* const table = new Table();
  return table->functions;
}

}  // namespace stoker::watch::mpi

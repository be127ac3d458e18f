#pragma once

#include <pthread.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "stoker/watch/mpi/functions.h"
#include "stoker/watch/mpi/library.h"
#include "stoker/watch/rank/journal.h"

namespace stoker::watch::mpi {

// Writes a process's MPI calls to its journal. Any thread may call it.
//
// A call that it cannot follow is never written as a wait, so its thread counts as one that may go
// on. Where such a call could upset the counts of the others, their group is marked as uncounted.
class Recorder {
 public:
  // Call it on the main thread.
  Recorder(std::shared_ptr<Journal> journal, Library library);

  // Joins the world if MPI is running and has other ranks, and has not joined yet.
  void join();
  // Makes the call, and returns its result.
  int call(const Function& function, void* original, Arguments arguments);
  // From now on no count proves anything, because some calls go past the recorder.
  void distrust(const std::string& reason);
  // From now on nothing is written.
  void stop();

  bool has_joined();
  // Sentences on what goes unseen, each given once.
  std::vector<std::string> take_remarks();

 private:
  struct Communicator {
    std::string name;  // the same on all its members
    uint32_t group = 0;
    uint32_t children = 0;
  };
  // An operation in the journal. Its number is 0 if nothing was written.
  struct Posted {
    uint64_t number = 0;
    CallRecord record{};
  };
  struct Awaited {
    size_t place;
    Word request;
    Posted posted;
  };

  // All below need mutex_.
  void add(Word communicator, std::string name);
  std::optional<uint32_t> group_of(Word communicator) const;
  Posted post(const Function& function, const Arguments& arguments, OpKind kind, int peer_at);
  std::vector<Posted> begin(const Function& function, Arguments& arguments,
                            Library::Status& status);
  void end(const Function& function, const Arguments& arguments, const Posted& posted);
  void name_child(const Function& function, const Arguments& arguments);
  std::vector<Awaited> begin_wait(const Function& function, const Arguments& arguments);
  void end_wait(const Function& function, const Arguments& arguments,
                const std::vector<Awaited>& awaited);
  void remark(const std::string& sentence);

  const std::shared_ptr<Journal> journal_;
  const Library library_;
  const pthread_t main_thread_ = pthread_self();
  const uint32_t bytes_;  // that word's number in the journal

  std::mutex mutex_;
  // All guarded by mutex_.
  bool has_joined_ = false;
  bool is_stopped_ = false;
  bool is_distrusted_ = false;
  uint32_t groups_ = 0;
  std::unordered_map<Word, Communicator> communicators_;
  std::unordered_map<Word, Posted> requests_;
  std::vector<std::string> remarks_;
  size_t remarks_taken_ = 0;
};

}  // namespace stoker::watch::mpi

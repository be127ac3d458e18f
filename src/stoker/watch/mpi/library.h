// An MPI library that is in this process already. Stoker is built without mpi.h, so that one build
// serves Open MPI and MPICH, whose handles and constants differ.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace stoker::watch::mpi {

// On the systems that Stoker runs on, each argument of an MPI function takes one word. Of an int,
// only the low half is defined.
using Word = uintptr_t;
using Arguments = std::array<Word, 13>;

inline int32_t int_of(Word word) { return static_cast<int32_t>(word); }

template <class T>
T* pointer_of(Word word) {
  return reinterpret_cast<T*>(word);  // NOLINT(performance-no-int-to-ptr): it was a pointer
}

// Calls a function with as many of the words as it takes.
int call_with(void* function, const Arguments& words);

class Library {
 public:
  // Room for an MPI_Status.
  struct alignas(8) Status {
    std::array<int32_t, 8> fields{};
  };

  // The library that the loaded module at `client` calls. Throws UsageError if it is neither Open
  // MPI nor of MPICH's family.
  explicit Library(const std::string& client);

  const std::string& name() const { return name_; }
  Word world() const { return world_; }
  int32_t any_source() const { return is_open_mpi_ ? -1 : -2; }
  int32_t no_process() const { return is_open_mpi_ ? -2 : -1; }

  // A handle that was passed by value, or that lies at that place of an array.
  Word handle(Word argument) const {
    return is_open_mpi_ ? argument : static_cast<uint32_t>(argument);
  }
  Word handle_at(Word array, size_t place = 0) const;

  bool ignores_status(Word status) const { return status == (is_open_mpi_ ? 0 : 1); }
  int32_t source_in(Word status) const { return pointer_of<int32_t>(status)[is_open_mpi_ ? 0 : 2]; }
  int32_t tag_in(Word status) const { return pointer_of<int32_t>(status)[is_open_mpi_ ? 1 : 3]; }

  // The calls below go through the profiling interface, so that other tools do not count them.
  bool is_running() const;
  bool is_null(Word communicator) const { return communicator == null_; }
  int32_t rank_in(Word communicator) const;
  int32_t size_of(Word communicator) const;
  // The members' ranks in the world.
  std::vector<int32_t> members_of(Word communicator) const;
  // In bytes, or -1.
  int64_t size_of_type(Word datatype) const;

 private:
  // Calls the function with the words and then the address of an int, which it returns.
  int32_t ask(const char* function, Arguments words, size_t count) const;
  void* find(const std::string& name) const;

  const std::string client_;
  std::string name_;
  bool is_open_mpi_ = false;
  Word world_ = 0;
  Word null_ = 0;
  void* type_size_ = nullptr;
};

}  // namespace stoker::watch::mpi

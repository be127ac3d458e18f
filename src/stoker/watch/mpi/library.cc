#include "stoker/watch/mpi/library.h"

#include <numeric>
#include <tuple>

#include "stoker/base/error.h"
#include "stoker/os/loaded_libraries.h"

namespace stoker::watch::mpi {
namespace {

constexpr Word kMpichWorld = 0x44000000;
constexpr Word kMpichNull = 0x04000000;

Word word_of(const void* pointer) { return reinterpret_cast<Word>(pointer); }

}  // namespace

int call_with(void* function, const Arguments& words) {
  return std::apply(
      [function](auto... each) {
        return reinterpret_cast<int (*)(decltype(each)...)>(function)(each...);
      },
      words);
}

Library::Library(const std::string& client) : client_(client), type_size_(find("PMPI_Type_size")) {
  if (const void* world = symbol_for(client, "ompi_mpi_comm_world")) {
    name_ = "Open MPI";
    is_open_mpi_ = true;
    world_ = word_of(world);
    null_ = word_of(find("ompi_mpi_comm_null"));
  } else if (symbol_for(client, "MPIR_Dup_fn") != nullptr) {
    // MPICH's ABI defines MPI_DUP_FN by that name, and the standard ABI has a constant for it.
    name_ = "MPICH";
    world_ = kMpichWorld;
    null_ = kMpichNull;
  } else {
    throw UsageError("its MPI is neither Open MPI nor MPICH");
  }
}

void* Library::find(const std::string& name) const {
  void* found = symbol_for(client_, name);
  if (found == nullptr) throw UsageError("its MPI lacks " + name);
  return found;
}

int32_t Library::ask(const char* function, Arguments words, size_t count) const {
  int32_t answer = 0;
  words.at(count) = word_of(&answer);
  call_with(find(function), words);
  return answer;
}

Word Library::handle_at(Word array, size_t place) const {
  return is_open_mpi_ ? pointer_of<Word>(array)[place] : pointer_of<uint32_t>(array)[place];
}

bool Library::is_running() const {
  return ask("PMPI_Initialized", {}, 0) != 0 && ask("PMPI_Finalized", {}, 0) == 0;
}

int32_t Library::rank_in(Word communicator) const {
  return ask("PMPI_Comm_rank", {communicator}, 1);
}

int32_t Library::size_of(Word communicator) const {
  return ask("PMPI_Comm_size", {communicator}, 1);
}

std::vector<int32_t> Library::members_of(Word communicator) const {
  std::vector<int32_t> own(size_of(communicator));
  std::iota(own.begin(), own.end(), 0);
  std::vector<int32_t> members(own.size());
  Word group = 0;
  Word everyone = 0;
  call_with(find("PMPI_Comm_group"), {communicator, word_of(&group)});
  call_with(find("PMPI_Comm_group"), {world_, word_of(&everyone)});
  call_with(find("PMPI_Group_translate_ranks"),
            {group, own.size(), word_of(own.data()), everyone, word_of(members.data())});
  for (Word* made : {&group, &everyone}) call_with(find("PMPI_Group_free"), {word_of(made)});
  return members;
}

int64_t Library::size_of_type(Word datatype) const {
  int32_t size = -1;
  return call_with(type_size_, {datatype, word_of(&size)}) == 0 && size >= 0 ? size : -1;
}

}  // namespace stoker::watch::mpi

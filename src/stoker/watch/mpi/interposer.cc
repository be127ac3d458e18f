#include "stoker/watch/mpi/interposer.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/os/loaded_libraries.h"

namespace stoker::watch::mpi {
namespace {

// Set before any import is redirected, and never freed: MPI is finalized while the process exits.
constinit Recorder* recorder = nullptr;
constinit const std::string* client_path = nullptr;
constinit std::array<void*, kMostFunctions> originals{};
constinit std::atomic<uint64_t> libraries_seen{0};

// Its place among the followed functions, or none.
std::optional<size_t> place_of(std::string_view name) {
  const std::vector<Function>& functions = followed_functions();
  const auto found = std::ranges::find(functions, name.substr(name.find('_') + 1), &Function::name);
  return found == functions.end() ? std::nullopt : std::optional<size_t>(found - functions.begin());
}

bool is_client(const LoadedLibrary& library) {
  std::error_code ignored;
  return std::filesystem::equivalent(library.path, *client_path, ignored);
}

[[gnu::noinline]] int record(size_t place, const Arguments& arguments) {
  look_for_other_callers();
  return recorder->call(followed_functions()[place], originals.at(place), arguments);
}

// The words after the function's own arguments are whatever the caller's stack holds.
template <size_t kPlace>
int stand_in(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k,
             Word l, Word m) {
  return record(kPlace, {a, b, c, d, e, f, g, h, i, j, k, l, m});
}

template <size_t... kPlaces>
void* stand_in_at(size_t place, std::index_sequence<kPlaces...> /*places*/) {
  constexpr std::array kStandIns = {&stand_in<kPlaces>...};
  return reinterpret_cast<void*>(kStandIns.at(place));
}

}  // namespace

void look_for_other_callers() {
  const uint64_t count = libraries_ever_loaded();
  if (libraries_seen == count) return;
  for (const LoadedLibrary& library : libraries_importing("MPI_")) {
    const std::string name = std::filesystem::path(library.path).filename();
    // Open MPI's own components make their calls on all ranks alike.
    if (name.starts_with("mca_") || name.starts_with("libmca_") || is_client(library)) continue;
    if (std::ranges::any_of(library.imports,
                            [](const Import& one) { return place_of(one.name).has_value(); })) {
      recorder->distrust(
          fmt::format("{} calls MPI too, and Stoker sees only mpi4py's calls.", name));
    }
  }
  libraries_seen = count;
}

Recorder& interpose(const std::string& client, std::shared_ptr<Journal> journal) {
  if (recorder != nullptr) throw UsageError("it was imported twice");
  client_path = new std::string(client);
  const std::vector<LoadedLibrary> libraries = libraries_importing("MPI_");
  const auto library = std::ranges::find_if(libraries, is_client);
  if (library == libraries.end()) throw UsageError("its calls cannot be found on this system");
  recorder = new Recorder(std::move(journal), Library(library->path));
  try {
    for (const Import& import : library->imports) {
      const std::optional<size_t> place =
          import.name.starts_with("MPI_") ? place_of(import.name) : std::nullopt;
      if (!place) continue;
      originals.at(*place) = symbol_for(library->path, import.name);
      // A function that this MPI lacks must stay null.
      if (originals.at(*place) == nullptr) continue;
      redirect(import, stand_in_at(*place, std::make_index_sequence<kMostFunctions>()));
    }
  } catch (const IoError&) {
    recorder->stop();
    throw;
  }
  look_for_other_callers();
  recorder->join();
  return *recorder;
}

}  // namespace stoker::watch::mpi

#include "stoker/dataset/pack/pack_share.h"

#include "stoker/os/launcher.h"

namespace stoker {

// Lightning's launcher is left out, because its scripts prepare their data on one rank alone.
PackShare launcher_share() {
  using enum Launcher;
  for (const Launcher launcher : {kTorch, kOpenMpi, kMpich, kMvapich, kSlurm}) {
    const std::optional<Place> place = place_by(launcher, own_variable);
    if (place && place->world_size > 1) return {place->rank, place->world_size};
  }
  return {};
}

}  // namespace stoker

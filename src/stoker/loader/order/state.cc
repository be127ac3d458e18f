#include "stoker/loader/order/state.h"

#include <fmt/format.h>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {

void check_resumable(const LoaderState& saved, const LoaderState& own) {
  constexpr const char* kWayOut =
      "To go on with this one anyway, leave the state out and call set_epoch().";
  if (saved.dataset_size != own.dataset_size) {
    throw UsageError(fmt::format(
        "The state is from another dataset: that had {} samples, and this one has {}. {}",
        saved.dataset_size, own.dataset_size, kWayOut));
  }
  if (saved.dataset_identity != own.dataset_identity) {
    throw UsageError(fmt::format(
        "The state is from another dataset: both have {} samples, but their file names, order or "
        "labels differ. {}",
        own.dataset_size, kWayOut));
  }
  if (saved.sampler != own.sampler) {
    const auto words = [](const std::string& text) {
      return text.empty() ? "none" : printable(text);
    };
    throw UsageError(
        fmt::format("The state is from another sampler: that was {}, and this is {}. {}",
                    words(saved.sampler), words(own.sampler), kWayOut));
  }
  if (saved.shuffle != own.shuffle || saved.block_size != own.block_size) {
    const auto words = [](const LoaderState& state) -> std::string {
      if (state.block_size == 0) return state.shuffle ? "True" : "False";
      return fmt::format("\"blocks\", block_size={}", state.block_size);
    };
    throw UsageError(
        fmt::format("The state is from a loader with shuffle={}, and this one has shuffle={}. {}",
                    words(saved), words(own), kWayOut));
  }
  if (saved.sampler.empty() && saved.cursor.offset > saved.dataset_size) {
    throw UsageError(fmt::format("The state is damaged: it counts {} samples delivered of {}.",
                                 saved.cursor.offset, saved.dataset_size));
  }
}

}  // namespace stoker

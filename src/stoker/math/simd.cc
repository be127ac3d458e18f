#include "stoker/math/simd_config.h"

#include <fmt/format.h>
#include <hwy/targets.h>

#include <array>
#include <atomic>

#include "stoker/base/environment.h"
#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

struct Target {
  std::string_view name;
  int64_t bit;  // Highway gives faster targets lower bits
};

#if HWY_ARCH_X86_64
constexpr std::array<Target, 4> kTargets = {
    {{"avx512", HWY_AVX3}, {"avx2", HWY_AVX2}, {"sse4", HWY_SSE4}, {"portable", HWY_EMU128}}};
#elif HWY_ARCH_ARM_A64
constexpr std::array<Target, 1> kTargets = {{{"neon", HWY_STATIC_TARGET}}};
#else
constexpr std::array<Target, 1> kTargets = {{{"portable", HWY_EMU128}}};
#endif

// Asking Highway is slow, and makes it dispatch to the fastest target, so it is asked only once.
int64_t supported() {
  static const int64_t bits = hwy::SupportedTargets() | HWY_STATIC_TARGET;
  return bits;
}

bool is_usable(const Target& target) { return (supported() & HWY_TARGETS & target.bit) != 0; }

std::atomic<const Target*> chosen{nullptr};

void choose(std::string_view name, std::string_view named_by) {
  std::string choices;
  for (const Target& target : kTargets) {
    if (!is_usable(target)) continue;
    if (name.empty() || name == target.name) {
      // Not DisableTargets(): the next dispatch would ask again, while other threads run kernels.
      const int64_t faster = name.empty() ? 0 : target.bit - 1;
      hwy::GetChosenTarget().Update(supported() & ~faster);
      chosen = &target;
      return;
    }
    choices += fmt::format("{}{}", choices.empty() ? "" : ", ", target.name);
  }
  throw UsageError(fmt::format("{} names \"{}\", which this CPU does not offer. Choose from: {}.",
                               named_by, printable(name), choices));
}

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const Target& target : kTargets) {
    if (is_usable(target)) names.emplace_back(target.name);
  }
  return names;
}

std::string_view simd_target() {
  if (chosen.load() == nullptr) choose(own_variable("STOKER_SIMD"), "STOKER_SIMD");
  return chosen.load()->name;
}

void set_simd_target(std::string_view name) { choose(name, "set_simd_target"); }

}  // namespace stoker

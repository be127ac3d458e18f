#include "stoker/remote/key_ring.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/os/fork_delay.h"
#include "stoker/remote/botocore_keys.h"

namespace stoker {
namespace {

// botocore itself renews from 15 minutes before the end, so it has new keys by then.
constexpr std::chrono::seconds kRenewalMargin{300};
// Hundreds of threads that meet the same failure should start one helper.
constexpr std::chrono::seconds kPauseBetweenRenewals{1};
constexpr std::chrono::seconds kPauseAfterFailedRenewal{10};

std::string botocore_problem(const BotocoreAnswer& answer, const AwsSettings& settings) {
  if (answer.outcome == BotocoreAnswer::Outcome::kNotInstalled) {
    return fmt::format("{} needs botocore, which is not installed. Run `pip install botocore`.",
                       settings.botocore_reason);
  }
  return fmt::format(
      "botocore got no credentials{} ({}). Run `aws sts get-caller-identity` to see why.",
      settings.botocore_reason.empty() ? "" : " from " + settings.botocore_reason,
      answer.error.empty() ? "it found none" : answer.error);
}

}  // namespace

KeyRing::KeyRing(AwsSettings settings, std::function<AwsSettings()> read_again)
    : settings_(std::move(settings)), read_again_(std::move(read_again)) {
  if (settings_.botocore != AwsSettings::Botocore::kUnused) return;
  if (settings_.keys) state_.keys = std::make_shared<const AwsKeys>(*settings_.keys);
  state_.renews = state_.expires = Clock::time_point::max();
}

KeyRing::Keys KeyRing::keys() {
  State old;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    const ForkSafeLock lock(mutex_);
    const Clock::time_point now = Clock::now();
    if (now >= state_.renews && renewer_ != ::getpid()) {
      old = state_;
      renewer_ = ::getpid();
      break;
    }
    if (now < state_.expires) return state_.keys;
    if (now < state_.renews && !state_.error.empty()) {
      throw IoError(state_.keys ? EAGAIN : EACCES, state_.error);
    }
  }
  struct Release {
    ~Release() {
      const ForkSafeLock lock(ring.mutex_);
      ring.renewer_ = 0;
    }
    KeyRing& ring;
  } const release{*this};
  const State state = renewed(std::move(old));
  const ForkSafeLock lock(mutex_);
  state_ = state;
  if (!state.error.empty() && Clock::now() >= state.expires) {
    throw IoError(state.keys ? EAGAIN : EACCES, state.error);
  }
  return state.keys;
}

KeyRing::State KeyRing::renewed(State old) const {
  using Answered = BotocoreAnswer::Outcome;
  constexpr Clock::time_point kNever = Clock::time_point::max();
  if (settings_.botocore == AwsSettings::Botocore::kUnused) {
    // Tools for logging in write new keys to the file. Keys from another place are another user's.
    std::optional<AwsKeys> keys;
    try {
      keys = read_again_().keys;
    } catch (const UsageError&) {
      keys.reset();  // The file may be half written.
    }
    if (keys && keys->source == old.keys->source) old.keys = std::make_shared<AwsKeys>(*keys);
    return {old.keys, "", false, Clock::now(), kNever, kNever};
  }
  const BotocoreAnswer answer = ask_botocore(settings_);
  const Clock::time_point now = Clock::now();
  if (answer.outcome == Answered::kKeys) {
    State state = {std::make_shared<AwsKeys>(answer.keys), "", false, now, kNever, kNever};
    if (!answer.life) return state;
    const auto life = std::max(*answer.life, 2 * kPauseBetweenRenewals);
    state.expires = now + life;
    state.renews = state.expires - std::min(kRenewalMargin, life / 2);
    return state;
  }
  if (settings_.botocore == AwsSettings::Botocore::kIfInstalled && !old.keys &&
      answer.outcome != Answered::kError) {
    return {nullptr, "", answer.outcome == Answered::kNotInstalled, now, kNever, kNever};
  }
  old.error = botocore_problem(answer, settings_);
  old.renewed = now;
  old.renews = now + kPauseAfterFailedRenewal;
  return old;
}

void KeyRing::note_expired(const Keys& used) {
  const ForkSafeLock lock(mutex_);
  if (!used || used != state_.keys) return;
  state_.expires = Clock::time_point::min();
  state_.renews = std::min(state_.renews, state_.renewed + kPauseBetweenRenewals);
}

bool KeyRing::lacks_botocore() {
  const ForkSafeLock lock(mutex_);
  return state_.lacks_botocore;
}

}  // namespace stoker

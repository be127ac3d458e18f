#include "stoker/remote/http_client.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stoker/os/cancellation.h"
#include "stoker/remote/connection_loop.h"
#include "stoker/remote/request_counts.h"

namespace stoker {
namespace {

constexpr std::chrono::milliseconds kLongestSilence = std::chrono::seconds(20);
constexpr std::chrono::milliseconds kShortestSilence = std::chrono::seconds(2);
// A request that has been silent for so long is hedged even if the ration is used up. Amazon
// advises this time for a small request.
constexpr Clock::duration kStuck = std::chrono::seconds(2);
// How often a request that waits looks whether it is still wanted, or may be hedged by now.
constexpr std::chrono::milliseconds kLookAgain{100};

// The first transfer of a request, and perhaps a second. Those that it leaves are abandoned.
class Race {
 public:
  Race(HttpRequest request, std::span<uint8_t> target, Bytes spare)
      : exchange_(std::make_shared<Exchange>(std::move(request))), target_(target) {
    first_->target = target;
    first_->reply.body = std::move(spare);
    first_->reply.body.resize(0);
  }
  Race(const Race&) = delete;

  ~Race() {
    std::unique_lock lock(exchange_->mutex);
    const bool is_open = abandon();
    lock.unlock();
    if (is_open) loop_.drop_abandoned();
  }

  HttpReply run(Hedging& hedging) {
    const auto silence =
        std::clamp(exchange_->request.network->patience, kShortestSilence, kLongestSilence);
    const Clock::time_point began = Clock::now();
    send(first_);
    std::unique_lock lock(exchange_->mutex);
    for (;;) {
      const Clock::time_point now = Clock::now();
      if (Transfer* const done = winner()) {
        HttpReply reply = claim(*done);
        if (reply.is_success()) hedging.record(now - began, reply.placed + reply.body.size());
        return reply;
      }
      check_request_is_wanted();
      if (now - std::max(first_->heard, second_ ? second_->heard : began) > silence) {
        HttpReply reply;
        reply.fault = HttpReply::Fault::kBroken;
        reply.fault_text = fmt::format("no answer for {} seconds", silence.count() / 1000);
        return reply;
      }
      const Clock::time_point slow =
          began + hedging.limit(first_->reply.length.value_or(target_.size()));
      const bool is_stuck = now - first_->heard > std::max(kStuck, 2 * (slow - began));
      if (!second_ && now >= slow && (is_stuck || hedging.take_turn())) {
        second_ = std::make_shared<Transfer>(exchange_);
        lock.unlock();
        ++requests_of_thread().hedged;
        send(second_);
        lock.lock();
      } else {
        exchange_->finished.wait_until(
            lock, std::min(now + kLookAgain, now < slow ? slow : Clock::time_point::max()));
      }
    }
  }

 private:
  void send(const std::shared_ptr<Transfer>& transfer) {
    loop_.start(transfer);
    ++requests_of_thread().sent;
  }

  // The methods below need the exchange's mutex. A failure counts only when no hope is left.
  Transfer* winner() const {
    if (!second_) return first_->is_done ? first_.get() : nullptr;
    for (Transfer* const one : {first_.get(), second_.get()}) {
      if (one->is_done && one->reply.is_success()) return one;
    }
    const bool has_verdict = second_->reply.fault == HttpReply::Fault::kNone &&
                             second_->reply.status < 500 && second_->reply.status != 429;
    if (second_->is_done && has_verdict) return second_.get();
    return first_->is_done && second_->is_done ? first_.get() : nullptr;
  }

  HttpReply claim(Transfer& done) {
    abandon();
    HttpReply reply = std::move(done.reply);
    if (&done == second_.get() && reply.is_success() && reply.status == 206 && !target_.empty()) {
      if (reply.body.size() > target_.size()) reply.fault = HttpReply::Fault::kTooLarge;
      reply.placed = std::min(reply.body.size(), target_.size());
      std::ranges::copy(reply.body.view().first(reply.placed), target_.begin());
      reply.body = Bytes();
    }
    return reply;
  }

  // True if a transfer is still under way.
  bool abandon() {
    first_->is_abandoned = true;
    if (second_) second_->is_abandoned = true;
    return !first_->is_done || (second_ && !second_->is_done);
  }

  ConnectionLoop& loop_ = ConnectionLoop::for_this_thread();
  const std::shared_ptr<Exchange> exchange_;
  const std::span<uint8_t> target_;
  const std::shared_ptr<Transfer> first_ = std::make_shared<Transfer>(exchange_);
  std::shared_ptr<Transfer> second_;
};

}  // namespace

RequestCounts& requests_of_thread() {
  static constinit thread_local RequestCounts counts;
  return counts;
}

HttpReply send_request(HttpRequest request, Hedging& hedging, std::span<uint8_t> target,
                       Bytes spare) {
  check_request_is_wanted();
  return Race(std::move(request), target, std::move(spare)).run(hedging);
}

}  // namespace stoker

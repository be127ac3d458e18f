#include "stoker/remote/connection_loop.h"

#include <openssl/crypto.h>
#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <new>
#include <unordered_map>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/net/socket_calls.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/descriptor_limit.h"
#include "stoker/os/fork_delay.h"
#include "stoker/os/thread.h"
#include "stoker/remote/curl_transfer.h"

namespace stoker {
namespace {

constexpr std::chrono::seconds kIdleLife{30};
// One thread decrypts several times what one thread decodes.
constexpr int kCpusPerLoop = 4;
constexpr int kMostLoops = 8;
// A little more than a loader has readers.
constexpr size_t kMostKeptConnections = 320;

struct Loops {
  const size_t count = std::clamp(divide_up(rank_cpus(), kCpusPerLoop), 1, kMostLoops);
  std::array<ConnectionLoop, kMostLoops> all;
};

constinit std::atomic<Loops*> loops_of_process = nullptr;

// The parent's loops are leaked: their threads do not exist here, and their connections are its
// own.
[[maybe_unused]] const int kChildGetsNewLoops =
    pthread_atfork(nullptr, nullptr, [] { loops_of_process = nullptr; });

void mark_done(Transfer& transfer, std::optional<HttpReply::Fault> fault = std::nullopt) {
  std::unique_lock lock(transfer.exchange->mutex);
  if (fault && !transfer.is_abandoned) transfer.reply.fault = *fault;
  transfer.is_done = true;
  lock.unlock();
  transfer.exchange->finished.notify_one();
}

}  // namespace

// libcurl's state. All but wait() need a ForkDelay, and no method throws.
class ConnectionLoop::Driver {
 public:
  explicit Driver(int bell) : bell_(bell) {
    static const bool is_ready = [] {
      const bool succeeded = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
      stop_delayers_at_exit();  // before OpenSSL frees its tables
      return succeeded;
    }();
    if (is_ready) multi_ = curl_multi_init();
    if (multi_ == nullptr) return;
    const size_t kept = std::min(kMostKeptConnections, descriptor_limit() / 4);
    const size_t loops = loops_of_process.load()->count;
    curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS,
                      static_cast<long>(loops == 1 ? kept : divide_up(3 * kept / 2, loops)));
    curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, &on_socket);
    curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, &on_timer);
    curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
  }
  Driver(const Driver&) = delete;
  ~Driver() { curl_multi_cleanup(multi_); }

  bool is_idle() const { return active_.empty(); }

  void add(const std::shared_ptr<Transfer>& transfer) {
    try {
      auto curl = std::make_unique<CurlTransfer>(transfer);
      CURL* const handle = curl->handle();
      active_.emplace(handle, std::move(curl));
      if (curl_multi_add_handle(multi_, handle) == CURLM_OK) return;
      active_.erase(handle);
      mark_done(*transfer, HttpReply::Fault::kNoMemory);
    } catch (const std::bad_alloc&) {
      mark_done(*transfer, HttpReply::Fault::kNoMemory);
    } catch (const Error&) {
      mark_done(*transfer, HttpReply::Fault::kUnusable);
    }
  }

  void drop_abandoned() {
    std::erase_if(active_, [this](const auto& entry) {
      Transfer& transfer = entry.second->transfer();
      std::unique_lock lock(transfer.exchange->mutex);
      const bool is_abandoned = transfer.is_abandoned;
      lock.unlock();
      if (is_abandoned) curl_multi_remove_handle(multi_, entry.first);
      return is_abandoned;
    });
  }

  // Until a socket is ready, the bell rings, libcurl's timer runs out, or a second has passed.
  void wait() {
    try {
      polled_.clear();
      for (const auto& [socket, events] : sockets_) polled_.push_back({socket, events, 0});
      polled_.push_back({bell_, POLLIN, 0});
    } catch (const std::bad_alloc&) {
      polled_.clear();
    }
    const Clock::time_point now = Clock::now();
    const Clock::time_point end = std::clamp(timer_, now, now + std::chrono::seconds(1));
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(end - now);
    ::poll(polled_.data(), polled_.size(), static_cast<int>(limit.count()));
  }

  void advance() {
    int running = 0;
    for (const pollfd& socket : polled_) {
      if (socket.revents == 0 || socket.fd == bell_) continue;
      const int events = ((socket.revents & (POLLIN | POLLHUP)) != 0 ? CURL_CSELECT_IN : 0) |
                         ((socket.revents & POLLOUT) != 0 ? CURL_CSELECT_OUT : 0) |
                         ((socket.revents & POLLERR) != 0 ? CURL_CSELECT_ERR : 0);
      curl_multi_socket_action(multi_, socket.fd, events, &running);
    }
    if (timer_ <= Clock::now()) {
      // Some releases of libcurl do not announce a timer again that was a moment short of due.
      timer_ = Clock::now() + std::chrono::milliseconds(is_idle() ? 1000 : 10);
      curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &running);
    }
    while (const CURLMsg* message = curl_multi_info_read(multi_, &running)) {
      if (message->msg == CURLMSG_DONE) finish(message->easy_handle, message->data.result);
    }
  }

 private:
  static int on_socket(CURL* /*handle*/, curl_socket_t socket, int what, void* self,
                       void* /*unused*/) {
    const int events =
        ((what & CURL_POLL_IN) != 0 ? POLLIN : 0) | ((what & CURL_POLL_OUT) != 0 ? POLLOUT : 0);
    auto& sockets = static_cast<Driver*>(self)->sockets_;
    try {
      if (what == CURL_POLL_REMOVE) {
        sockets.erase(socket);
      } else {
        sockets[socket] = static_cast<short>(events);
      }
    } catch (const std::bad_alloc&) {
      return 0;  // The transfer falls silent, and is repeated.
    }
    return 0;
  }

  static int on_timer(CURLM* /*multi*/, long milliseconds, void* self) {
    static_cast<Driver*>(self)->timer_ =
        milliseconds < 0 ? Clock::time_point::max()
                         : Clock::now() + std::chrono::milliseconds(milliseconds);
    return 0;
  }

  void finish(CURL* handle, CURLcode result) {
    const auto entry = active_.extract(handle);
    CurlTransfer& curl = *entry.mapped();
    try {
      curl.conclude(result);
      mark_done(curl.transfer());
    } catch (const std::bad_alloc&) {
      mark_done(curl.transfer(), HttpReply::Fault::kNoMemory);
    }
    curl_multi_remove_handle(multi_, handle);
  }

  const int bell_;
  CURLM* multi_ = nullptr;
  std::unordered_map<CURL*, std::unique_ptr<CurlTransfer>> active_;
  std::unordered_map<int, short> sockets_;  // with the events that libcurl waits for
  std::vector<pollfd> polled_;
  Clock::time_point timer_ = Clock::time_point::max();
};

ConnectionLoop& ConnectionLoop::for_this_thread() {
  Loops* loops = loops_of_process;
  if (loops == nullptr) {
    auto made = std::make_unique<Loops>();
    if (loops_of_process.compare_exchange_strong(loops, made.get())) loops = made.release();
  }
  static constinit std::atomic<size_t> threads = 0;
  thread_local const size_t home = threads++;
  return loops->all[home % loops->count];
}

void ConnectionLoop::start(std::shared_ptr<Transfer> transfer) {
  const ForkSafeLock lock(mutex_);
  if (!bell_) {
    auto [bell, pull] = socket_pair();
    if (!bell) throw IoError::cannot(errno, "open a socket", "Raise the limit (see ulimit -n).");
    bell_ = std::move(bell);
    bell_pull_ = std::move(pull);
    close_in_children(bell_.number());
    close_in_children(bell_pull_.number());
  }
  if (!is_running_) ThreadGroup().start("stoker-http", [this] { run(); });
  is_running_ = true;
  inbox_.push_back(std::move(transfer));
  wake();
}

void ConnectionLoop::drop_abandoned() {
  const ForkSafeLock lock(mutex_);
  has_abandoned_ = true;
  if (is_running_) wake();
}

void ConnectionLoop::wake() {
  if (!has_rung_) has_rung_ = send_bytes(bell_pull_, as_bytes("!")) == 1;
}

void ConnectionLoop::run() {
  std::optional<Driver> driver;
  for (Clock::time_point was_busy = Clock::now();; driver->wait()) {
    const ForkDelay delay;
    if (!driver) driver.emplace(bell_.number());

    std::unique_lock lock(mutex_);
    const std::vector<std::shared_ptr<Transfer>> arrivals = std::exchange(inbox_, {});
    const bool has_abandoned = std::exchange(has_abandoned_, false);
    if (std::array<uint8_t, 1> ring{}; std::exchange(has_rung_, false)) receive_bytes(bell_, ring);
    if (!arrivals.empty() || !driver->is_idle()) was_busy = Clock::now();
    const bool ends = Clock::now() - was_busy > kIdleLife && arrivals.empty() && driver->is_idle();
    is_running_ = !ends;
    lock.unlock();

    if (ends) {
      driver.reset();
      // OpenSSL would do this as the thread ends, under a lock that a fork might then copy.
      OPENSSL_thread_stop();
      return;
    }
    for (const std::shared_ptr<Transfer>& transfer : arrivals) driver->add(transfer);
    if (has_abandoned) driver->drop_abandoned();
    driver->advance();
  }
}

}  // namespace stoker

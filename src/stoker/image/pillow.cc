#include "stoker/image/pillow.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <mutex>
#include <vector>

#include "stoker/base/clock.h"
#include "stoker/base/environment.h"
#include "stoker/image/decode.h"
#include "stoker/image/format.h"
#include "stoker/image/pillow_helper.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

// A folder of a million such files must not start a million interpreters to fail, but whoever has
// just installed Pillow should find it working.
constexpr auto kFailureLasts = 5s;

std::vector<std::string> interpreters(const PillowOptions& options) {
  if (!options.python.empty()) return {options.python};
  const std::string chosen = own_variable("STOKER_PILLOW_PYTHON");
  if (!chosen.empty()) return {chosen};
  return {"python3", "python"};
}

// Signals that a program brings upon itself. Others, the OOM killer's above all, say nothing about
// the file.
bool is_crash(const ExitStatus& status) {
  const int signal = status.signal;
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGILL ||
         signal == SIGFPE || signal == SIGTRAP;
}

// One process's helpers. Never destroyed: threads may use it while the process exits.
class HelperPool {
 public:
  HelperPool(PillowOptions options, const HelperPool* previous)
      : options_(std::move(options)), previous_(previous) {}

  const PillowOptions& options() const { return options_; }
  bool is_inherited() const { return process_ != getpid(); }

  PillowHelper::Answer ask(PillowHelper::Task task, ByteView file) {
    const std::string_view format = name_of(format_of(file));
    const auto patience = options_.patience + std::chrono::seconds(file.size() >> 20);
    // A helper may have been killed while it was idle, so only a new one's death counts.
    for (bool is_retry = false;; is_retry = true) {
      std::unique_ptr<PillowHelper> helper = is_retry ? nullptr : take_idle();
      if (!helper) helper = start(format);
      try {
        PillowHelper::Answer answer = helper->ask(task, file, patience);
        give_back(std::move(helper));
        return answer;
      } catch (const ImageError&) {
        give_back(std::move(helper));
        throw;
      } catch (const PillowHelper::Lost& lost) {
        if (!lost.status) {
          throw ImageError(
              fmt::format("is a {} that Pillow did not finish in {:g} seconds, which is the limit",
                          format, seconds_of(patience)));
        }
        if (is_retry) blame(*lost.status, format);
      }
    }
  }

  void end_idle_helpers() {
    while (take_idle()) {
    }
  }

 private:
  [[noreturn]] static void blame(const ExitStatus& status, std::string_view format) {
    if (is_crash(status)) {
      throw ImageError(
          fmt::format("is a {} that crashes Pillow: it {}", format, status.describe()));
    }
    throw DecoderError(
        fmt::format("The process that runs Pillow {} twice on this {} file, which may be sound. If "
                    "the host is short of memory, use fewer threads.",
                    status.describe(), format));
  }

  std::unique_ptr<PillowHelper> take_idle() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<PillowHelper> helper = std::move(idle_.back());
    idle_.pop_back();
    return helper;
  }

  void give_back(std::unique_ptr<PillowHelper> helper) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(helper));
  }

  std::unique_ptr<PillowHelper> start(std::string_view format) {
    std::unique_lock lock(mutex_);
    if (Clock::now() >= failure_ends_) {
      lock.unlock();
      std::string causes;
      for (const std::string& python : interpreters(options_)) {
        try {
          return std::make_unique<PillowHelper>(python, options_.packages);
        } catch (const Error& error) {
          causes += fmt::format("\n  {}", error.what());
        }
      }
      lock.lock();
      failure_ = causes;
      failure_ends_ = Clock::now() + kFailureLasts;
    }
    throw DecoderError(fmt::format(
        "Stoker decodes {} files through Pillow, which it cannot run:{}\nInstall it with `pip "
        "install Pillow`{}.",
        format, failure_,
        options_.python.empty() ? ", or set STOKER_PILLOW_PYTHON to a Python that has it" : ""));
  }

  const PillowOptions options_;
  [[maybe_unused]] const HelperPool* const previous_;  // so that no leak checker reports it
  const pid_t process_ = getpid();

  std::mutex mutex_;
  std::vector<std::unique_ptr<PillowHelper>> idle_;  // guarded by mutex_
  std::string failure_;                              // guarded by mutex_
  Clock::time_point failure_ends_;                   // guarded by mutex_
};

// No lock guards it, since a fork could inherit that locked.
constinit std::atomic<HelperPool*> current_pool = nullptr;

HelperPool& helper_pool() {
  HelperPool* known = current_pool;
  while (known == nullptr || known->is_inherited()) {
    auto own =
        std::make_unique<HelperPool>(known != nullptr ? known->options() : PillowOptions(), known);
    if (current_pool.compare_exchange_strong(known, own.get())) return *own.release();
  }
  return *known;
}

}  // namespace

void configure_pillow(PillowOptions options) {
  HelperPool& old = helper_pool();
  current_pool = new HelperPool(std::move(options), &old);
  old.end_idle_helpers();
}

std::vector<std::string> helper_interpreters() { return interpreters(helper_pool().options()); }

bool is_left_to_pillow(ByteView file) {
  const Format format = format_of(file);
  return format == Format::kBmp || format == Format::kGif || format == Format::kTiff ||
         format == Format::kPnm || format == Format::kAvif;
}

Image decode_with_pillow(ByteView file) {
  return helper_pool().ask(PillowHelper::Task::kPixels, file).image;
}

int orientation_by_pillow(ByteView file) {
  return helper_pool().ask(PillowHelper::Task::kOrientation, file).orientation;
}

}  // namespace stoker

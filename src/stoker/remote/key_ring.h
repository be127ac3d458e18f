#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "stoker/base/clock.h"
#include "stoker/remote/aws_settings.h"

namespace stoker {

// Holds the keys for one bucket in memory, and renews them before they expire. One thread renews
// while the others go on with the old keys. Any thread may call it, also in a forked child.
class KeyRing {
 public:
  using Keys = std::shared_ptr<const AwsKeys>;

  // `read_again` gives the settings as the files have them by then.
  KeyRing(AwsSettings settings, std::function<AwsSettings()> read_again);

  // Null if requests are not to be signed. Throws IoError: with EAGAIN if there have been keys and
  // a later call may succeed, and otherwise with EACCES.
  Keys keys();

  // Says that the server has called these keys expired, so that keys() waits for new ones.
  void note_expired(const Keys& used);

  // Whether the machine might have a role, and only botocore is missing to find out.
  bool lacks_botocore();

 private:
  struct State {
    Keys keys;
    std::string error;  // of the latest attempt
    bool lacks_botocore = false;
    Clock::time_point renewed = {};
    Clock::time_point renews = Clock::time_point::min();
    Clock::time_point expires = Clock::time_point::min();
  };

  State renewed(State old) const;

  const AwsSettings settings_;
  const std::function<AwsSettings()> read_again_;
  std::mutex mutex_;
  // Both guarded by mutex_.
  State state_;
  pid_t renewer_ = 0;  // the process in which a thread is renewing
};

}  // namespace stoker

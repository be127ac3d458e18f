#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "stoker/remote/hedging.h"
#include "stoker/remote/key_ring.h"
#include "stoker/remote/refusal.h"
#include "stoker/remote/s3_request.h"

namespace stoker {

struct Question {
  enum class Kind : uint8_t { kContent, kHead, kListing };

  const std::string& url;  // of the object, or of the folder to list
  Kind kind = Kind::kContent;
  Query query = {};  // of a listing
  // Unless `target` is empty, it asks for that many bytes from `offset` on.
  uint64_t offset = 0;
  std::span<uint8_t> target = {};
  uint64_t max_body = 0;
};

struct Answer {
  HttpReply reply;
  Attempt attempt;
};

// A bucket or a web server, with its settings and what is known of its health. Any thread may call
// anything here, also in a forked child.
class Server {
 public:
  // The server of the URL's origin. Reads its settings at its first use. Throws UsageError.
  static std::shared_ptr<Server> of(const std::string& url);
  // Makes the next use of that origin read the settings again.
  static void reconsider(const std::string& url);

  // `aws` is set for a bucket.
  Server(std::optional<AwsSettings> aws, NetworkSettings network);

  // Signs the request, follows redirects and the bucket's region, and repeats it after passing
  // errors. Returns a reply with a status that no repeat would change, or with the fault kTooLarge.
  // Throws IoError for all else.
  Answer ask(const Question& question, Bytes spare = {});

 private:
  class Retries;

  HttpReply send_following_redirects(const Question& question, const KeyRing::Keys& keys,
                                     Attempt& attempt, Bytes spare);
  std::string region();
  bool adopt_region(const std::string& named, const Attempt& attempt);

  const std::optional<AwsSettings> aws_;
  const std::shared_ptr<const NetworkSettings> network_;
  std::optional<KeyRing> keys_;
  std::array<Hedging, 3> hedging_;  // for each kind of question
  std::atomic<bool> has_answered_ = false;
  std::atomic<bool> has_failed_ = false;  // in a way that new settings or keys might mend
  std::atomic<Clock::time_point> hasty_until_{};
  std::mutex mutex_;
  std::string region_;  // guarded by mutex_
};

}  // namespace stoker

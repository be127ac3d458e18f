#include "stoker/remote/server.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <new>
#include <thread>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/os/cancellation.h"
#include "stoker/os/fork_delay.h"
#include "stoker/os/system_paths.h"
#include "stoker/remote/http_client.h"
#include "stoker/remote/request_counts.h"
#include "stoker/remote/s3_reply.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr int kMostRedirects = 8;
// What a URL may hold as it is. A user's URL is taken as encoded already.
constexpr std::string_view kUrlPunctuation = "%/:[]@!$&'()*+,;=";

struct Registry {
  struct Entry {
    std::shared_ptr<Server> server;
    bool is_current = false;
  };

  std::mutex mutex;
  std::map<std::string, Entry, std::less<>> servers;  // by origin; guarded by mutex
};

Registry& registry() {
  const ForkDelay delay;
  static auto* const all = new Registry;
  return *all;
}

AwsSettings own_aws_settings() { return aws_settings(own_variable, read_kernel_file); }

enum class Trouble : uint8_t { kNone, kPassing, kThrottling, kExpiredKeys };

// The statuses and codes are those that AWS's own clients repeat.
Trouble trouble_of(const HttpReply& reply, const std::string& code) {
  if (reply.fault != HttpReply::Fault::kNone) {
    const bool passes =
        reply.fault == HttpReply::Fault::kBroken || reply.fault == HttpReply::Fault::kUnreachable;
    return passes ? Trouble::kPassing : Trouble::kNone;
  }
  if (reply.status == 429 || reply.status == 503 || code == "SlowDown") return Trouble::kThrottling;
  if (code == "ExpiredToken" || code == "TokenRefreshRequired") return Trouble::kExpiredKeys;
  const bool passes = reply.status == 408 || reply.status == 500 || reply.status == 502 ||
                      reply.status == 504 || code == "RequestTimeout";
  return passes ? Trouble::kPassing : Trouble::kNone;
}

// A bucket's own redirect to another region is signed anew, and not followed.
bool is_to_be_followed(const HttpReply& reply, const Attempt& attempt) {
  const bool names_other_region = !attempt.was_redirected && !attempt.region.empty() &&
                                  !reply.bucket_region.empty() &&
                                  reply.bucket_region != attempt.region;
  return reply.fault == HttpReply::Fault::kNone && reply.status >= 300 && reply.status < 400 &&
         !reply.location.empty() && !names_other_region;
}

}  // namespace

// The repeats of one question.
class Server::Retries {
 public:
  explicit Retries(Server& server) : server_(server) {}

  int tries() const { return tries_; }
  void begin_try() {
    began_ = Clock::now();
    ++tries_;
  }

  // Counts the failed try, and pauses. False if it is time to give up.
  bool pause_after(Trouble trouble, const std::string& retry_after = "") {
    first_failure_ = std::min(first_failure_, Clock::now());
    const bool goes_on = !is_hopeless(trouble);
    const Clock::time_point end = Clock::now() + pause_for(trouble, retry_after);
    while (goes_on && Clock::now() < end) {
      std::this_thread::sleep_until(std::min(end, Clock::now() + 100ms));
      check_request_is_wanted();
    }
    RequestCounts& counts = requests_of_thread();
    const bool is_throttled = trouble == Trouble::kThrottling;
    ++(is_throttled ? counts.throttled : counts.failed);
    (is_throttled ? counts.throttled_seconds : counts.failed_seconds) +=
        seconds_of(Clock::now() - began_);
    return goes_on;
  }

 private:
  // A server that has never answered more likely has a wrong address than an outage. And once one
  // question has been given up, a whole batch should not take as long for each of its samples.
  bool is_hopeless(Trouble trouble) const {
    const Clock::time_point now = Clock::now();
    const bool is_hasty = now < server_.hasty_until_.load();
    std::chrono::milliseconds patience = server_.network_->patience;
    if (is_hasty) {
      patience = 0s;
    } else if (!server_.has_answered_ || trouble == Trouble::kExpiredKeys) {
      patience = std::min<std::chrono::milliseconds>(patience, 3s);
    }
    if (tries_ < (is_hasty ? 2 : 3) || now - first_failure_ < patience) return false;
    if (!is_hasty && server_.has_answered_) server_.hasty_until_ = now + 10s;
    return true;
  }

  // It doubles, and is random so that the readers of all ranks do not come back together.
  Clock::duration pause_for(Trouble trouble, const std::string& retry_after) const {
    const Clock::duration first = trouble == Trouble::kPassing ? 25ms : 100ms;
    const Clock::duration most = std::min<Clock::duration>(first * (1 << std::min(tries_, 10)), 4s);
    const auto chance = static_cast<int>(hash64(raw_bytes(Clock::now())) % 1024);
    const std::chrono::seconds asked(std::min(integer_in<uint32_t>(retry_after).value_or(0), 30U));
    return std::max<Clock::duration>(asked, most / 4) + most * 3 / 4 * chance / 1024;
  }

  Server& server_;
  int tries_ = 0;
  Clock::time_point began_;
  Clock::time_point first_failure_ = Clock::time_point::max();
};

std::shared_ptr<Server> Server::of(const std::string& url) {
  Registry& all = registry();
  const std::string_view origin = url_origin(url);
  {
    const ForkSafeLock lock(all.mutex);
    const auto known = all.servers.find(origin);
    if (known != all.servers.end() && known->second.is_current) return known->second.server;
  }
  std::optional<AwsSettings> aws;
  if (url_scheme(url) == "s3") {
    if (!is_bucket_name(url_authority(url))) {
      throw UsageError(fmt::format(
          "{} names no bucket: a bucket's name has only letters, digits, dots and hyphens. A "
          "server's address belongs in AWS_ENDPOINT_URL.",
          printable(url)));
    }
    aws = own_aws_settings();
  }
  NetworkSettings network = network_settings(own_variable, aws ? aws->ca_bundle : "");

  const ForkSafeLock lock(all.mutex);
  auto& [server, is_current] = all.servers[std::string(origin)];
  if (is_current) return server;
  if (server && !server->has_failed_ && server->aws_ == aws && *server->network_ == network) {
    server->has_answered_ = false;
  } else {
    server = std::make_shared<Server>(std::move(aws), std::move(network));
  }
  is_current = true;
  return server;
}

void Server::reconsider(const std::string& url) {
  Registry& all = registry();
  const ForkSafeLock lock(all.mutex);
  const auto known = all.servers.find(url_origin(url));
  if (known != all.servers.end()) known->second.is_current = false;
}

Server::Server(std::optional<AwsSettings> aws, NetworkSettings network)
    : aws_(std::move(aws)),
      network_(std::make_shared<const NetworkSettings>(std::move(network))),
      region_(aws_ ? aws_->region : "") {
  if (aws_) keys_.emplace(*aws_, own_aws_settings);
}

Answer Server::ask(const Question& question, Bytes spare) {
  Retries retries(*this);
  for (bool has_changed_region = false;;) {
    retries.begin_try();
    Attempt attempt = {.url = question.url,
                       .is_listing = question.kind == Question::Kind::kListing,
                       .region = region(),
                       .has_endpoint = aws_ && !aws_->endpoint.empty()};
    KeyRing::Keys keys;
    try {
      if (keys_) keys = keys_->keys();
    } catch (const IoError& error) {
      if (error.error_number() == EAGAIN && retries.pause_after(Trouble::kPassing)) continue;
      has_failed_ = true;
      throw cannot_get(attempt, error.error_number(), error.what());
    }
    HttpReply reply = send_following_redirects(question, keys, attempt, std::exchange(spare, {}));
    if (reply.fault == HttpReply::Fault::kNoMemory) throw std::bad_alloc();
    if (reply.status != 0) has_answered_ = true;
    if (reply.is_success() || reply.fault == HttpReply::Fault::kTooLarge) {
      return {std::move(reply), std::move(attempt)};
    }

    if (keys) attempt.key_source = keys->source;
    attempt.lacks_botocore = keys_ && keys_->lacks_botocore();
    const S3Error error = parse_s3_error(as_text(reply.body.view()));
    const Trouble trouble = trouble_of(reply, error.code);
    if (trouble == Trouble::kExpiredKeys && keys_) keys_->note_expired(keys);
    if (trouble != Trouble::kNone) {
      if (retries.pause_after(trouble, reply.retry_after)) continue;
    } else if (reply.fault == HttpReply::Fault::kNone) {
      const std::string& named = reply.bucket_region.empty() ? error.region : reply.bucket_region;
      if (reply.status <= 400 && !has_changed_region && adopt_region(named, attempt)) {
        has_changed_region = true;
        continue;
      }
      if (reply.status != 404 && reply.status != 416) has_failed_ = true;
      return {std::move(reply), std::move(attempt)};
    }
    has_failed_ = true;
    throw refusal(attempt, reply, retries.tries());
  }
}

HttpReply Server::send_following_redirects(const Question& question, const KeyRing::Keys& keys,
                                           Attempt& attempt, Bytes spare) {
  HttpRequest request = {.url = "",
                         .is_head = question.kind == Question::Kind::kHead,
                         .max_body = std::max<uint64_t>(question.max_body, question.target.size()),
                         .network = network_};
  if (!question.target.empty()) {
    request.range =
        fmt::format("{}-{}", question.offset, question.offset + question.target.size() - 1);
  }
  const std::string_view url = question.url;
  if (aws_) {
    const std::string_view key =
        attempt.is_listing ? "" : url.substr(std::min(url.size(), url_origin(url).size() + 1));
    S3Address address = s3_address(*aws_, attempt.region, url_authority(url), key, question.query);
    request.url = address.url();
    if (keys) {
      request.sign = [method = request.is_head ? "HEAD" : "GET", address = std::move(address),
                      region = attempt.region, keys] {
        return signed_headers(method, address, region, *keys, std::time(nullptr));
      };
    }
  } else {
    request.url = percent_encoded(url, kUrlPunctuation);
  }

  Hedging& hedging = hedging_[static_cast<size_t>(question.kind)];
  for (int redirects = 0;; ++redirects) {
    attempt.server = url_origin(request.url);
    HttpReply reply = send_request(request, hedging, question.target, std::exchange(spare, {}));
    if (!is_to_be_followed(reply, attempt)) return reply;
    const std::string_view scheme = url_scheme(reply.location);
    const char* problem = nullptr;
    if (redirects == kMostRedirects) {
      problem = "in a circle";
    } else if (!scheme.starts_with("http") || !is_plain_authority(url_authority(reply.location))) {
      problem = "to something other than a web server";
    } else if (scheme == "http" && request.url.starts_with("https:")) {
      problem = "from https to http, which anyone on the way could alter";
    }
    if (problem != nullptr) {
      throw cannot_get(attempt, EPROTO,
                       fmt::format("{} redirects it {}. Name the place where the data lies.",
                                   printable(attempt.server), problem));
    }
    // A server that wants a signature at the new place puts it into the URL.
    request.sign = nullptr;
    request.url = std::move(reply.location);
    attempt.was_redirected = true;
  }
}

std::string Server::region() {
  const ForkSafeLock lock(mutex_);
  return region_;
}

bool Server::adopt_region(const std::string& named, const Attempt& attempt) {
  if (!aws_ || attempt.was_redirected || named == attempt.region || !is_region_name(named)) {
    return false;
  }
  const ForkSafeLock lock(mutex_);
  region_ = named;
  return true;
}

}  // namespace stoker

// Why a server gave no data, in words that say what to change. These are pure functions.
#pragma once

#include <string>

#include "stoker/base/error.h"
#include "stoker/remote/http_message.h"

namespace stoker {

// What is known of a request that failed. It holds no credential.
struct Attempt {
  std::string url;  // as the user knows it
  bool is_listing = false;
  std::string server = {};  // the origin that was asked last
  bool was_redirected = false;
  // The rest is for buckets.
  std::string region = {};
  bool has_endpoint = false;
  std::string key_source = {};  // empty if the request was not signed
  bool lacks_botocore = false;
};

// "Cannot read URL: <cause>".
IoError cannot_get(const Attempt& attempt, int error_number, const std::string& cause);

// The error for a reply that is no success. `tries` requests have failed in a row.
IoError refusal(const Attempt& attempt, const HttpReply& reply, int tries = 1);

}  // namespace stoker

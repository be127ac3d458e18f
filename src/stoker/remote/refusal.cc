#include "stoker/remote/refusal.h"

#include <fmt/format.h>

#include <cerrno>
#include <utility>

#include "stoker/remote/s3_reply.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

// An error number, and sentences that follow "Cannot read URL: ".
using Cause = std::pair<int, std::string>;

std::string address_hint(const Attempt& attempt) {
  if (attempt.region.empty() || attempt.was_redirected) return "Check the URL and the network.";
  if (attempt.has_endpoint) return "Check the endpoint (AWS_ENDPOINT_URL) and the network.";
  return fmt::format(
      "Check the region, {} (AWS_REGION), and the network. For a store that is not Amazon's, set "
      "AWS_ENDPOINT_URL.",
      attempt.region);
}

std::string after_tries(int tries) {
  return tries < 2 ? "" : fmt::format(", {} times in a row", tries);
}

Cause cause_of_fault(const Attempt& attempt, const HttpReply& reply, int tries) {
  const std::string server = printable(attempt.server);
  switch (reply.fault) {
    case HttpReply::Fault::kUnreachable:
      return {EHOSTUNREACH,
              fmt::format("there is no connection to {} ({}{}). {}", server, reply.fault_text,
                          after_tries(tries), address_hint(attempt))};
    case HttpReply::Fault::kUntrusted:
      return {EPROTO,
              fmt::format("the certificate of {} cannot be verified ({}). If you trust its issuer, "
                          "name a file with the issuer's certificate in {}.",
                          server, reply.fault_text,
                          attempt.region.empty() ? "SSL_CERT_FILE" : "AWS_CA_BUNDLE")};
    case HttpReply::Fault::kNoDescriptor:
      return {EMFILE, "the process has too many open files. Raise the limit (see ulimit -n)."};
    case HttpReply::Fault::kBroken:
      return {EIO, fmt::format("the request to {} broke off ({}{}). Check the server and the "
                               "network, or raise STOKER_RETRY_SECONDS.",
                               server, reply.fault_text, after_tries(tries))};
    default:
      return {EPROTO,
              fmt::format("the exchange with {} failed ({}). {}", server,
                          reply.fault_text.empty() ? "its reply breaks a limit" : reply.fault_text,
                          address_hint(attempt))};
  }
}

std::string denial(const Attempt& attempt) {
  const char* right = attempt.is_listing ? "s3:ListBucket" : "s3:GetObject";
  if (attempt.key_source.empty()) {
    return fmt::format(
        "access is denied to a request without credentials. Set AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE{}.",
        attempt.lacks_botocore ? "; for the machine's role, run `pip install botocore`" : "");
  }
  return fmt::format(
      "access is denied to the credentials from {}, which need {}.{} For a public bucket, set "
      "AWS_NO_SIGN_REQUEST=1.",
      attempt.key_source, right,
      attempt.is_listing ? ""
                         : " S3 also says so of a missing key, unless they have s3:ListBucket.");
}

// The number is 0 if S3's own errors do not explain it.
Cause cause_in_bucket(const Attempt& attempt, const HttpReply& reply, const S3Error& error) {
  const std::string& code = error.code;
  const std::string bucket = printable(url_authority(attempt.url));
  const std::string server = printable(attempt.server);
  if (code == "NoSuchBucket" || code == "InvalidBucketName") {
    return {ENOENT, fmt::format("{} has no bucket \"{}\". Check its name, and AWS_ENDPOINT_URL.",
                                server, bucket)};
  }
  if (code == "NoSuchKey") {
    return {ENOENT, fmt::format("the bucket \"{}\" has no such key. Check the path.", bucket)};
  }
  if (code == "InvalidAccessKeyId") {
    return {EACCES, fmt::format("{} does not know the access key from {}. Check the key, and that "
                                "AWS_ENDPOINT_URL names its store.",
                                server, attempt.key_source)};
  }
  if (code == "SignatureDoesNotMatch") {
    return {EACCES, fmt::format("the secret key does not fit the access key from {}. Copy the "
                                "secret key again.",
                                attempt.key_source)};
  }
  if (code == "ExpiredToken" || code == "InvalidToken" || code == "InvalidTokenId" ||
      code == "TokenRefreshRequired") {
    return {EACCES,
            fmt::format("the session token that goes with {} has expired or is invalid. Log "
                        "in again, or use a profile with a role, which Stoker renews.",
                        attempt.key_source)};
  }
  if (code == "RequestTimeTooSkewed") {
    return {EACCES,
            fmt::format("this host's clock is far from that of {}. Set the clock.", server)};
  }
  if (code == "InvalidObjectState") {
    return {EACCES, "the object is archived. Restore it to a storage class that can be read."};
  }
  if (code == "AuthorizationHeaderMalformed" || code == "PermanentRedirect" ||
      code == "InvalidRegion" || code == "InvalidRegionName" ||
      code == "IllegalLocationConstraintException" || reply.status == 301) {
    return {EINVAL,
            fmt::format("{} does not serve the bucket \"{}\" under the region {}. Set AWS_REGION{} "
                        "to the bucket's own.",
                        server, bucket, attempt.region,
                        attempt.has_endpoint ? " and AWS_ENDPOINT_URL" : "")};
  }
  return {reply.status == 403 ? EACCES : 0, denial(attempt)};
}

Cause cause_of_status(const Attempt& attempt, const HttpReply& reply, int tries) {
  const S3Error error = parse_s3_error(as_text(reply.body.view()));
  if (!attempt.region.empty() && !attempt.was_redirected) {
    if (Cause cause = cause_in_bucket(attempt, reply, error); cause.first != 0) return cause;
  }
  const std::string answer =
      fmt::format("{}{} answered with status {}{}{}", printable(attempt.server),
                  attempt.was_redirected ? ", to which it is redirected," : "", reply.status,
                  error.code.empty() ? "" : " (" + error.code + ")", after_tries(tries));
  if (reply.status == 404 || reply.status == 410) {
    return {ENOENT, answer + ", so there is no such file. Check the URL."};
  }
  if (reply.status == 401 || reply.status == 403) {
    return {EACCES, answer +
                        ". Stoker sends credentials only to the endpoint of an s3:// URL, so "
                        "the file must be public."};
  }
  if (reply.status == 429 || reply.status == 503) {
    return {EIO, answer +
                     ". It is overloaded or limits requests: use a cache or shuffle=\"blocks\", "
                     "or raise STOKER_RETRY_SECONDS."};
  }
  if (reply.status >= 500)
    return {EIO, answer + ". Check the server, or raise STOKER_RETRY_SECONDS."};
  return {EINVAL, answer + ". " + address_hint(attempt)};
}

}  // namespace

IoError cannot_get(const Attempt& attempt, int error_number, const std::string& cause) {
  return {error_number, fmt::format("Cannot {} {}: {}", attempt.is_listing ? "list" : "read",
                                    printable(attempt.url), cause)};
}

IoError refusal(const Attempt& attempt, const HttpReply& reply, int tries) {
  const auto [number, cause] = reply.fault == HttpReply::Fault::kNone
                                   ? cause_of_status(attempt, reply, tries)
                                   : cause_of_fault(attempt, reply, tries);
  return cannot_get(attempt, number, cause);
}

}  // namespace stoker

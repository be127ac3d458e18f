#include "stoker/remote/s3_request.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "stoker/base/sha256.h"
#include "stoker/text/strings.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

constexpr std::string_view kHashOfNoBody =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

// A dot would not fit the wildcard of Amazon's certificates.
bool fits_host_name(std::string_view bucket) {
  const auto fits = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-';
  };
  return bucket.size() >= 3 && bucket.size() <= 63 && std::ranges::all_of(bucket, fits) &&
         bucket.front() != '-' && bucket.back() != '-';
}

// `scope` is DAY/REGION/s3/aws4_request. The key lasts for a day, and takes most of the work.
const Digest& signing_key(const std::string& secret, const std::string& scope) {
  thread_local std::string made_for;
  thread_local Digest key;
  if (made_for == scope + secret) return key;
  made_for.clear();
  const std::vector<std::string_view> parts = split(scope, '/');
  key = hmac_sha256(as_bytes("AWS4" + secret), as_bytes(parts[0]));
  for (size_t i = 1; i < parts.size(); ++i) key = hmac_sha256(key, as_bytes(parts[i]));
  made_for = scope + secret;
  return key;
}

}  // namespace

std::string S3Address::url() const {
  return fmt::format("{}://{}{}{}{}", scheme, host, path, query.empty() ? "" : "?", query);
}

bool is_bucket_name(std::string_view name) {
  return !name.empty() && name.size() <= 255 && is_letter_or_digit(name[0]) &&
         percent_encoded(name) == name;
}

S3Address s3_address(const AwsSettings& settings, std::string_view region, std::string_view bucket,
                     std::string_view key, const Query& query) {
  const bool is_amazons = settings.endpoint.empty();
  const std::string endpoint = is_amazons ? fmt::format("https://s3.{}.amazonaws.com{}", region,
                                                        region.starts_with("cn-") ? ".cn" : "")
                                          : settings.endpoint;
  S3Address address = {std::string(url_scheme(endpoint)), std::string(url_authority(endpoint)),
                       endpoint.substr(url_origin(endpoint).size()), ""};
  if (address.host.ends_with(address.scheme == "https" ? ":443" : ":80")) {
    address.host.erase(address.host.rfind(':'));
  }
  if (settings.uses_bucket_hosts.value_or(is_amazons) && fits_host_name(bucket)) {
    address.host = fmt::format("{}.{}", bucket, address.host);
    address.path += '/';
  } else {
    address.path += fmt::format("/{}{}", bucket, key.empty() ? "" : "/");
  }
  address.path += percent_encoded(key, "/");
  for (const auto& [name, value] : query) {
    address.query +=
        fmt::format("{}{}={}", address.query.empty() ? "" : "&", name, percent_encoded(value));
  }
  return address;
}

std::vector<std::string> signed_headers(std::string_view method, const S3Address& address,
                                        std::string_view region, const AwsKeys& keys,
                                        std::time_t now) {
  std::tm parts = {};
  gmtime_r(&now, &parts);
  const std::string day =
      fmt::format("{:04}{:02}{:02}", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
  const std::string time =
      fmt::format("{}T{:02}{:02}{:02}Z", day, parts.tm_hour, parts.tm_min, parts.tm_sec);

  // In the order of their names.
  std::vector<std::string> headers = {"host:" + address.host,
                                      fmt::format("x-amz-content-sha256:{}", kHashOfNoBody),
                                      "x-amz-date:" + time};
  std::string names = "host;x-amz-content-sha256;x-amz-date";
  if (!keys.token.empty()) {
    headers.push_back("x-amz-security-token:" + keys.token);
    names += ";x-amz-security-token";
  }
  const std::string request =
      fmt::format("{}\n{}\n{}\n{}\n\n{}\n{}", method, address.path, address.query,
                  joined(headers, "\n"), names, kHashOfNoBody);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const std::string statement =
      fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, to_hex(sha256(as_bytes(request))));
  const Digest signature = hmac_sha256(signing_key(keys.secret, scope), as_bytes(statement));

  for (std::string& line : headers) line.insert(line.find(':') + 1, " ");
  headers.push_back(fmt::format(
      "Authorization: AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", keys.id,
      scope, names, to_hex(signature)));
  return headers;
}

}  // namespace stoker

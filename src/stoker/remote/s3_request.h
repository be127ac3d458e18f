// Where a request to S3 goes, and its signature. These are pure functions.
#pragma once

#include <ctime>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/remote/aws_settings.h"

namespace stoker {

using Query = std::map<std::string, std::string>;

// The parts of a URL, encoded as a signature needs them.
struct S3Address {
  std::string scheme;
  std::string host;  // with its port, unless that is the scheme's own
  std::string path;
  std::string query;

  std::string url() const;
};

// Whether S3 or a server like it could have such a bucket.
bool is_bucket_name(std::string_view name);

S3Address s3_address(const AwsSettings& settings, std::string_view region, std::string_view bucket,
                     std::string_view key, const Query& query = {});

// The lines of the header that sign a request without a body, by AWS's Signature Version 4.
// libcurl's own signatures differ between its releases for keys with odd characters.
std::vector<std::string> signed_headers(std::string_view method, const S3Address& address,
                                        std::string_view region, const AwsKeys& keys,
                                        std::time_t now);

}  // namespace stoker

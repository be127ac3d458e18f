// What AWS's variables and files say about S3 (docs/reference/buckets.md). It follows botocore.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/base/environment.h"

namespace stoker {

struct AwsKeys {
  std::string id;
  std::string secret;
  std::string token = {};
  // Where they come from, for messages: "AWS_ACCESS_KEY_ID", or "the profile "x" in FILE".
  std::string source = {};

  bool operator==(const AwsKeys&) const = default;
};

// Whether a header can carry the keys: they are visible ASCII, and the first two are not empty.
bool are_well_formed(const AwsKeys& keys);

struct AwsSettings {
  enum class Botocore : uint8_t {
    kUnused,
    kIfInstalled,  // the machine may have a role
    kNeeded,
  };

  std::string endpoint;  // without a final slash; empty for Amazon's own
  std::optional<bool> uses_bucket_hosts;
  std::string region = "us-east-1";
  std::string ca_bundle;

  // With neither keys nor botocore, requests are not signed.
  std::optional<AwsKeys> keys;
  Botocore botocore = Botocore::kUnused;
  std::string botocore_reason;  // for kNeeded, the setting that needs it
  // All that botocore's answer depends on.
  std::map<std::string, std::string> botocore_variables;
  std::map<std::string, std::string> profile;

  bool operator==(const AwsSettings&) const = default;
};

// `file` gives a file's text. Throws UsageError, whose message shows no key.
AwsSettings aws_settings(const Lookup& variable, const Lookup& file);

// Whether it may become a part of a host's name.
bool is_region_name(std::string_view name);

// The settings in each section of a file like ~/.aws/config. One that is indented under "s3 =" is
// named "s3.NAME". Lines that fit no rule are passed over.
using AwsSections = std::map<std::string, std::map<std::string, std::string>>;
AwsSections parse_aws_file(std::string_view text);

}  // namespace stoker

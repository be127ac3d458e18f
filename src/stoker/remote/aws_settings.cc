#include "stoker/remote/aws_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

using Section = AwsSections::mapped_type;

constexpr std::string_view kBlanks = " \t\r\n";

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// `profile  "my name"` is "profile my name".
std::string section_name(std::string_view heading) {
  std::string name;
  for (const std::string_view word : split_at_any(heading, " \t\"'")) {
    name.append(name.empty() ? "" : " ").append(word);
  }
  return name;
}

std::string setting_in(const Section& section, const std::string& name) {
  const auto found = section.find(name);
  return found == section.end() ? "" : found->second;
}

std::string first_given(std::initializer_list<std::string> values) {
  const auto* found = std::ranges::find_if_not(values, &std::string::empty);
  return found == values.end() ? "" : *found;
}

bool means_yes(const std::string& value) {
  const std::string word = lower_case(value);
  return word == "true" || word == "yes" || word == "1";
}

std::optional<AwsKeys> keys_if_given(AwsKeys keys) {
  if (keys.id.empty()) return std::nullopt;
  if (are_well_formed(keys)) return keys;
  throw UsageError(fmt::format("The access key from {} {}. Copy both keys again.", keys.source,
                               keys.secret.empty()
                                   ? "has no secret key beside it"
                                   : "or its secret holds a space or a character that no key has"));
}

class SettingsReader {
 public:
  SettingsReader(const Lookup& variable, const Lookup& file) : variable_(variable) {
    const std::string chosen = first_given({get("AWS_DEFAULT_PROFILE"), get("AWS_PROFILE")});
    name_ = first_given({chosen, "default"});
    config_path_ = in_home(first_given({get("AWS_CONFIG_FILE"), "~/.aws/config"}));
    keys_path_ = in_home(first_given({get("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"}));
    config_ = parse_aws_file(file(config_path_));
    AwsSections credentials = parse_aws_file(file(keys_path_));

    const std::string heading = "profile " + name_;
    if (!chosen.empty() && chosen != "default" && !config_.contains(heading) &&
        !credentials.contains(name_)) {
      throw UsageError(
          fmt::format("The AWS profile \"{}\" is in neither {} nor {}. Check AWS_PROFILE.",
                      printable(name_), printable(config_path_), printable(keys_path_)));
    }
    of_config_ = config_[name_ == "default" && !config_.contains(heading) ? name_ : heading];
    of_credentials_ = credentials[name_];
    settings_.profile = of_credentials_;
    settings_.profile.insert(of_config_.begin(), of_config_.end());
  }

  AwsSettings read() && {
    read_endpoint();
    settings_.region = first_given(
        {get("AWS_REGION"), get("AWS_DEFAULT_REGION"), setting("region"), settings_.region});
    if (!is_region_name(settings_.region)) {
      throw UsageError(
          fmt::format("The region \"{}\" is no region's name, as eu-west-1 is. Check AWS_REGION "
                      "and the profile.",
                      printable(settings_.region)));
    }
    settings_.ca_bundle = in_home(first_given({get("AWS_CA_BUNDLE"), setting("ca_bundle")}));
    if (!means_yes(get("AWS_NO_SIGN_REQUEST"))) find_keys();
    for (const char* name :
         {"AWS_DEFAULT_PROFILE", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE",
          "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ACCESS_KEY_ID"}) {
      settings_.botocore_variables[name] = get(name);
    }
    return std::move(settings_);
  }

 private:
  std::string get(const std::string& name) const {
    return std::string(without_blanks(variable_(name)));
  }
  std::string setting(const std::string& name) const { return setting_in(settings_.profile, name); }
  std::string in_home(const std::string& path) const {
    return path.starts_with("~/") ? get("HOME") + path.substr(1) : path;
  }
  std::string profile_in(const std::string& path) const {
    return printable(fmt::format("the profile \"{}\" in {}", name_, path));
  }

  void read_endpoint() {
    const std::string style = setting("s3.addressing_style");
    if (style == "virtual" || style == "path") settings_.uses_bucket_hosts = style == "virtual";
    if (means_yes(first_given({get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"),
                               setting("ignore_configured_endpoint_urls")}))) {
      return;
    }
    std::string endpoint =
        first_given({get("AWS_ENDPOINT_URL_S3"), get("AWS_ENDPOINT_URL"),
                     setting_in(config_["services " + setting("services")], "s3.endpoint_url"),
                     setting("endpoint_url")});
    if (endpoint.empty()) return;
    endpoint.erase(endpoint.find_last_not_of('/') + 1);
    if (!url_scheme(endpoint).starts_with("http") || !is_plain_authority(url_authority(endpoint)) ||
        percent_encoded(endpoint, ":/[]") != endpoint) {
      throw UsageError(
          "The S3 endpoint must look like https://host or http://host:9000, with no user name and "
          "no query. Check AWS_ENDPOINT_URL, and endpoint_url in the profile.");
    }
    settings_.endpoint = std::move(endpoint);
  }

  // In the order of botocore's providers.
  void find_keys() {
    const auto take = [&](AwsKeys keys) {
      return (settings_.keys = keys_if_given(std::move(keys))).has_value();
    };
    const auto take_from = [&](const Section& section, const std::string& path) {
      return take({setting_in(section, "aws_access_key_id"),
                   setting_in(section, "aws_secret_access_key"),
                   first_given({setting_in(section, "aws_security_token"),
                                setting_in(section, "aws_session_token")}),
                   profile_in(path)});
    };
    const auto leave_to_botocore = [&](std::initializer_list<std::string> names) {
      for (const std::string& name : names) {
        const bool is_variable = name.starts_with("AWS_");
        if ((is_variable ? get(name) : setting(name)).empty()) continue;
        settings_.botocore = AwsSettings::Botocore::kNeeded;
        settings_.botocore_reason =
            is_variable ? name : printable(fmt::format("{} in the profile \"{}\"", name, name_));
        return true;
      }
      return false;
    };
    const bool found =
        take({get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY"),
              first_given({get("AWS_SECURITY_TOKEN"), get("AWS_SESSION_TOKEN")}),
              "AWS_ACCESS_KEY_ID"}) ||
        leave_to_botocore({"role_arn", "AWS_WEB_IDENTITY_TOKEN_FILE", "sso_role_name"}) ||
        take_from(of_credentials_, keys_path_) ||
        leave_to_botocore({"login_session", "credential_process"}) ||
        take_from(of_config_, config_path_) ||
        leave_to_botocore(
            {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"});
    if (!found && lower_case(get("AWS_EC2_METADATA_DISABLED")) != "true") {
      settings_.botocore = AwsSettings::Botocore::kIfInstalled;
    }
  }

  const Lookup& variable_;
  std::string name_;  // of the profile
  std::string config_path_;
  std::string keys_path_;
  AwsSections config_;
  Section of_config_;
  Section of_credentials_;
  AwsSettings settings_;
};

}  // namespace

bool are_well_formed(const AwsKeys& keys) {
  const auto is_visible = [](char c) { return c > ' ' && c < 0x7f; };
  return !keys.id.empty() && !keys.secret.empty() &&
         std::ranges::all_of(keys.id + keys.secret + keys.token, is_visible);
}

bool is_region_name(std::string_view name) {
  return !name.empty() && name.size() < 64 &&
         std::ranges::all_of(
             name, [](char c) { return is_letter_or_digit(c) || c == '-' || c == '_'; });
}

AwsSections parse_aws_file(std::string_view text) {
  AwsSections sections;
  Section* section = nullptr;
  std::string parent;  // the latest setting that is not nested
  size_t parent_indent = 0;
  for (const std::string_view raw : split(text, '\n')) {
    const std::string_view line = without_blanks(raw);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    const size_t indent = raw.find_first_not_of(kBlanks);
    const bool is_nested = !parent.empty() && indent > parent_indent;
    if (!is_nested && line[0] == '[' && line.rfind(']') != std::string_view::npos) {
      section = &sections[section_name(line.substr(1, line.rfind(']') - 1))];
      parent.clear();
      continue;
    }
    const size_t equals = line.find_first_of("=:");
    if (section == nullptr || equals == std::string_view::npos) continue;
    const std::string name = lower_case(without_blanks(line.substr(0, equals)));
    (*section)[is_nested ? fmt::format("{}.{}", parent, name) : name] =
        without_blanks(line.substr(equals + 1));
    if (is_nested) continue;
    // A longer name is none of AWS's, and would be copied for each line under it.
    parent = name.substr(0, 64);
    parent_indent = indent;
  }
  return sections;
}

AwsSettings aws_settings(const Lookup& variable, const Lookup& file) {
  return SettingsReader(variable, file).read();
}

}  // namespace stoker

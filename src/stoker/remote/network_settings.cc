#include "stoker/remote/network_settings.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <initializer_list>

#include "stoker/base/error.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// The libcurl in a wheel knows only the place on the system that built it.
std::string system_certificates(const Lookup& variable) {
  const std::array<std::string, 6> places = {
      "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
      "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Red Hat, Fedora, Amazon Linux
      "/etc/pki/tls/certs/ca-bundle.crt",                   // their older releases
      "/etc/ssl/ca-bundle.pem",                             // SUSE
      "/etc/ssl/cert.pem",                                  // macOS, Alpine
      variable("CONDA_PREFIX") + "/ssl/cacert.pem"};
  for (const std::string& place : places) {
    if (::access(place.c_str(), R_OK) == 0) return place;
  }
  return {};
}

}  // namespace

NetworkSettings network_settings(const Lookup& variable, const std::string& ca_file) {
  const auto first_of = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (std::string value = variable(name); !value.empty()) return value;
    }
    return std::string();
  };
  NetworkSettings settings;
  settings.ca_file = ca_file.empty()
                         ? first_of({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"})
                         : ca_file;
  if (settings.ca_file.empty()) settings.ca_folder = variable("SSL_CERT_DIR");
  if (settings.ca_file.empty() && settings.ca_folder.empty()) {
    settings.ca_file = system_certificates(variable);
  }

  settings.http_proxy = first_of({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  settings.https_proxy = first_of({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"});
  settings.no_proxy = first_of({"no_proxy", "NO_PROXY"});

  if (const std::string text = variable("STOKER_RETRY_SECONDS"); !text.empty()) {
    const std::optional<uint32_t> seconds = integer_in<uint32_t>(text);
    if (!seconds) {
      throw UsageError(fmt::format(
          R"(STOKER_RETRY_SECONDS is "{}". Give a whole number of seconds, such as 600.)",
          printable(text)));
    }
    settings.patience = std::chrono::seconds(*seconds);
  }
  return settings;
}

}  // namespace stoker

// Whom TLS trusts, which proxy to use, and how long to wait (docs/reference/buckets.md).
#pragma once

#include <chrono>
#include <string>

#include "stoker/base/environment.h"

namespace stoker {

// These are read once and handed to libcurl, which would otherwise read the environment for each
// request, while the user's Python may be changing it.
struct NetworkSettings {
  // At most one is set. With neither, libcurl looks where it was built to look.
  std::string ca_file;
  std::string ca_folder;

  std::string http_proxy;
  std::string https_proxy;
  std::string no_proxy;

  // For how long a request is repeated after passing errors. The default rides out the restart of a
  // server.
  std::chrono::milliseconds patience = std::chrono::minutes(2);

  bool operator==(const NetworkSettings&) const = default;
};

// `ca_file` outranks the variables, unless it is empty. Throws UsageError.
NetworkSettings network_settings(const Lookup& variable, const std::string& ca_file = "");

}  // namespace stoker

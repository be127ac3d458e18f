// Credentials that only botocore can get: roles, single sign-on and credential_process. It runs in
// a process of its own, so it needs no GIL, and serves the command too.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/remote/aws_settings.h"

namespace stoker {

struct BotocoreAnswer {
  enum class Outcome : uint8_t { kKeys, kNoKeys, kNotInstalled, kError };

  Outcome outcome = Outcome::kError;
  AwsKeys keys = {};
  std::optional<std::chrono::seconds> life = {};
  std::string error = {};  // a clause that holds no secret
};

// Sets the Python that has botocore. $STOKER_BOTOCORE_PYTHON outranks it, and the default is the
// python3 on PATH.
void set_botocore_python(const std::string& python);

// Waits for up to two minutes. Throws IoError if the process is out of descriptors.
BotocoreAnswer ask_botocore(const AwsSettings& settings);

// Reads what botocore_helper.py wrote.
BotocoreAnswer parse_botocore_answer(std::string_view text);

}  // namespace stoker

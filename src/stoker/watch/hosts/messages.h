// What the coordinator and the other hosts' supervisors say to each other.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"

namespace stoker::watch::hosts {

// A supervisor's id and a time are numbers, which lead the body.
enum MessageKind : uint8_t {
  kHello,         // the member's id, and its place
  kTick,          // the coordinator's id and time; the first one admits the member
  kSnapshot,      // the time in the latest tick, and a snapshot
  kLastSnapshot,  // like kSnapshot, for the member's last
  kOrder,
  kReceipt,   // for the last snapshot
  kFarewell,  // the coordinator is ending
};

// A side that has been silent this long is lost.
constexpr std::chrono::seconds kSilence{10};
// How long a supervisor whose command has ended waits for a first meeting.
constexpr std::chrono::seconds kFirstMeeting{3};

// Gets whole lines for the user.
using Say = std::function<void(std::string_view)>;

inline std::string number_field(uint64_t number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// Removes it from `body`. Throws DataError.
inline uint64_t take_number(std::string_view& body) {
  if (body.size() < sizeof(uint64_t)) throw DataError("Another supervisor's message is too short.");
  const auto number = load<uint64_t>(as_bytes(body).data());
  body.remove_prefix(sizeof number);
  return number;
}

}  // namespace stoker::watch::hosts

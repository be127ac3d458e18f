#include "stoker/watch/hosts/sealed_connection.h"

#include "stoker/base/error.h"

namespace stoker::watch::hosts {
namespace {

constexpr std::string_view kGreetingMark = "STOKER\x01\n";
constexpr size_t kSealSize = std::tuple_size_v<Digest>;
constexpr size_t kHeaderSize = 5;
constexpr size_t kBodyStart = kHeaderSize + kSealSize;

}  // namespace

SealedConnection::SealedConnection(Connection connection, const Digest& key, Side side)
    : connection_(std::move(connection)), key_(key), side_(side), greeting_(kGreetingMark) {
  greeting_ += as_text(secret_random_bytes());
  connection_.send(greeting_);
}

Digest SealedConnection::seal(Side sender, uint64_t number, std::string_view header,
                              std::string_view body) const {
  std::string text(9, static_cast<char>(sender));
  store(reinterpret_cast<uint8_t*>(text.data()) + 1, number);
  text += header;
  text += body;
  return hmac_sha256(key_, as_bytes(text));
}

bool SealedConnection::await(size_t size) {
  connection_.exchange(size);
  return connection_.incoming().size() >= size;
}

std::optional<Message> SealedConnection::receive() {
  std::string& incoming = connection_.incoming();
  if (is_broken_) return std::nullopt;
  if (!is_greeted_) {
    if (!await(greeting_.size())) return std::nullopt;
    is_broken_ = !incoming.starts_with(kGreetingMark);
    if (is_broken_) return std::nullopt;
    key_ = hmac_sha256(
        key_, as_bytes(side_ == Side::kCaller ? greeting_ + incoming : incoming + greeting_));
    incoming.clear();
    is_greeted_ = true;
  }
  // The header has a seal of its own, so that a stranger's word for the size is never taken.
  if (!await(kBodyStart)) return std::nullopt;
  const Side peer = side_ == Side::kCaller ? Side::kAnswerer : Side::kCaller;
  const std::string header = incoming.substr(0, kHeaderSize);
  const size_t size = load<uint32_t>(as_bytes(header).data());
  is_broken_ = size > kLongestBody ||
               !equal_in_constant_time(seal(peer, 2 * received_, header, {}),
                                       as_bytes(incoming).subspan(kHeaderSize, kSealSize));
  if (is_broken_ || !await(kBodyStart + size + kSealSize)) return std::nullopt;

  Message message{static_cast<uint8_t>(header.back()), incoming.substr(kBodyStart, size)};
  is_broken_ = !equal_in_constant_time(seal(peer, 2 * received_ + 1, header, message.body),
                                       as_bytes(incoming).subspan(kBodyStart + size));
  if (is_broken_) return std::nullopt;
  incoming.clear();
  ++received_;
  return message;
}

bool SealedConnection::can_send() const {
  return is_greeted_ && (side_ == Side::kCaller || received_ > 0);
}

void SealedConnection::send(uint8_t kind, std::string_view body) {
  ensure(can_send(), "a message is sent before the greeting");
  if (has_ended() || body.size() > kLongestBody) return;
  std::string header(kHeaderSize, static_cast<char>(kind));
  store(reinterpret_cast<uint8_t*>(header.data()), static_cast<uint32_t>(body.size()));
  connection_.send(header);
  connection_.send(as_text(seal(side_, 2 * sent_, header, {})));
  connection_.send(body);
  connection_.send(as_text(seal(side_, 2 * sent_ + 1, header, body)));
  ++sent_;
  connection_.exchange(0);
}

}  // namespace stoker::watch::hosts

#include "stoker/remote/objects.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/remote/server.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

// S3 warns that a listing with status 200 may hold invalid XML.
constexpr int kTriesOfListing = 3;

const uint64_t kTagOfThisRun = hash64(raw_bytes(std::chrono::system_clock::now()));

uint64_t tag_in(const HttpReply& reply) {
  if (!reply.etag.empty()) return hash64(as_bytes(bare_etag(reply.etag)));
  return reply.last_modified.empty() ? kTagOfThisRun : hash64(as_bytes(reply.last_modified));
}

IoError wrong_reply(const Attempt& attempt, std::string_view what) {
  return cannot_get(attempt, EPROTO, fmt::format("{} {}", printable(attempt.server), what));
}

Answer ask_for_range(const std::string& url, uint64_t offset, std::span<uint8_t> out) {
  Answer answer = Server::of(url)->ask(
      {.url = url, .offset = offset, .target = out, .max_body = kMaxBytesWithoutRanges});
  if (answer.reply.fault == HttpReply::Fault::kTooLarge && answer.reply.status == 200) {
    throw wrong_reply(answer.attempt,
                      "ignores ranges, so each read would fetch the whole file. Use a server that "
                      "honours them, or download the file.");
  }
  return answer;
}

ContentRange range_in(const Answer& answer, uint64_t offset) {
  const HttpReply& reply = answer.reply;
  const std::optional<ContentRange> range = parse_content_range(reply.content_range);
  if (reply.fault != HttpReply::Fault::kNone || !range || range->first != offset ||
      reply.placed == 0 || reply.placed > range->size) {
    throw wrong_reply(answer.attempt,
                      "sent other bytes than were asked for. Check it, and any proxy on the way.");
  }
  return *range;
}

void require_status_200(const Answer& answer) {
  if (!answer.reply.is_success() || answer.reply.status != 200) {
    throw refusal(answer.attempt, answer.reply);
  }
}

}  // namespace

std::optional<ObjectVersion> version_of(const ListedName& object) {
  if (object.etag.empty()) return std::nullopt;
  return ObjectVersion{object.size, hash64(as_bytes(bare_etag(object.etag)))};
}

std::optional<ObjectVersion> look_up_object(const std::string& url, IfMissing if_missing) {
  const auto is_missing = [&](const HttpReply& reply) {
    return if_missing == IfMissing::kNothing && (reply.status == 404 || reply.status == 410);
  };
  const HttpReply head = Server::of(url)->ask({url, Question::Kind::kHead}).reply;
  if (head.status == 200 && head.length) return ObjectVersion{*head.length, tag_in(head)};
  if (is_missing(head)) return std::nullopt;

  // The reply to HEAD has no body that could tell what is wrong, and some servers refuse HEAD.
  std::array<uint8_t, 1> first{};
  Answer answer = ask_for_range(url, 0, first);
  if (answer.reply.status == 206) {
    const std::optional<uint64_t> size = range_in(answer, 0).total;
    if (!size)
      throw wrong_reply(answer.attempt, "does not tell the file's size. Download the file.");
    return ObjectVersion{*size, tag_in(answer.reply)};
  }
  if (answer.reply.status == 416) answer = Server::of(url)->ask({url});  // It is empty.
  if (is_missing(answer.reply)) return std::nullopt;
  require_status_200(answer);
  return ObjectVersion{answer.reply.body.size(), tag_in(answer.reply)};
}

std::optional<ObjectVersion> fetch_object(const std::string& url, uint64_t max_size, Bytes& out) {
  Answer answer = Server::of(url)->ask({.url = url, .max_body = max_size}, std::exchange(out, {}));
  if (answer.reply.fault == HttpReply::Fault::kTooLarge) return std::nullopt;
  require_status_200(answer);
  out = std::move(answer.reply.body);
  return ObjectVersion{out.size(), tag_in(answer.reply)};
}

// Each reply's ETag is compared here, since not every server or CDN honours If-Match.
bool fetch_range(const std::string& url, const ObjectVersion& version, uint64_t offset,
                 std::span<uint8_t> out) {
  while (!out.empty()) {
    const Answer answer = ask_for_range(url, offset, out);
    const HttpReply& reply = answer.reply;
    if (reply.status == 416) return false;
    if (reply.status != 206) {
      require_status_200(answer);
      if (ObjectVersion{reply.body.size(), tag_in(reply)} != version) return false;
      std::ranges::copy(reply.body.view().subspan(offset, out.size()), out.begin());
      return true;
    }
    const ContentRange range = range_in(answer, offset);
    if (ObjectVersion{range.total.value_or(version.size), tag_in(reply)} != version) return false;
    // A server may send less than was asked for.
    offset += reply.placed;
    out = out.subspan(reply.placed);
  }
  return true;
}

ListingPage list_objects(const std::string& folder, const std::string& token, int most) {
  std::string prefix = folder.substr(std::min(folder.size(), url_origin(folder).size() + 1));
  if (!prefix.empty() && !prefix.ends_with('/')) prefix += '/';
  Question question = {.url = folder,
                       .kind = Question::Kind::kListing,
                       .query = {{"delimiter", "/"},
                                 {"encoding-type", "url"},
                                 {"list-type", "2"},
                                 {"max-keys", std::to_string(most)},
                                 {"prefix", prefix}},
                       .max_body = kMaxListingPageBytes};
  if (!token.empty()) question.query["continuation-token"] = token;
  for (int tries = 1;; ++tries) {
    const Answer answer = Server::of(folder)->ask(question);
    if (answer.reply.fault == HttpReply::Fault::kTooLarge) {
      throw wrong_reply(answer.attempt,
                        "sent a page of more than 16 MiB. Check that it is an S3 endpoint.");
    }
    require_status_200(answer);
    std::optional<ListingPage> page = parse_listing(as_text(answer.reply.body.view()), prefix);
    if (page) return std::move(*page);
    if (tries < kTriesOfListing) continue;
    throw wrong_reply(answer.attempt,
                      "sent something other than a listing. Check that AWS_ENDPOINT_URL names the "
                      "store's S3 interface, and not its web console.");
  }
}

}  // namespace stoker

// What servers send, AWS's files, botocore's answer, and URLs.
#include <map>

#include "promises.h"
#include "stoker/remote/botocore_keys.h"
#include "stoker/remote/refusal.h"
#include "stoker/remote/s3_reply.h"
#include "stoker/remote/s3_request.h"
#include "stoker/storage/path.h"
#include "stoker/text/url.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

bool lacks(std::string_view text, std::string_view part) {
  return text.find(part) == std::string_view::npos;
}

void remote_listing(Input& in) {
  const std::string_view prefix = in.piece();
  const std::vector<uint8_t> xml = exact(in.rest());
  const std::optional<ListingPage> page = parse_listing(as_text(xml), prefix);
  if (!tally(page.has_value())) return;
  for (const ListedName& entry : page->names) {
    expect(!entry.name.empty() && entry.name.find('\0') == std::string::npos, "a name is a name");
    expect(entry.name == "/" || lacks(entry.name, "/"), "a name lies directly in its folder");
    expect(entry.size < uint64_t{1} << 63, "a size leaves room for sums");
  }
}

Seeds remote_listing_seeds() {
  const std::string names =
      "<Contents><Key>a/b+%2B.jpg</Key><ETag>&quot;1&quot;</ETag><Size>12</Size></Contents>"
      "<Contents><Key>a/</Key><Size>0</Size></Contents>"
      "<CommonPrefixes><Prefix>a/c/</Prefix></CommonPrefixes>"
      "<CommonPrefixes><Prefix>a//</Prefix></CommonPrefixes></ListBucketResult>";
  return {pieces({"a/"}) + "<ListBucketResult><IsTruncated>false</IsTruncated>" + names,
          pieces({"a/"}) +
              "<?xml version=\"1.0\"?><ListBucketResult><EncodingType>url</EncodingType>"
              "<IsTruncated>true</IsTruncated><NextContinuationToken>t=</NextContinuationToken>" +
              names,
          pieces({""}) + "<!DOCTYPE a [<!ENTITY b \"c\">]><a>&b;</a>"};
}

void remote_refusal(Input& in) {
  HttpReply reply;
  reply.status = in.pick({301, 400, 403, 404, 429, 500, 503});
  const Attempt attempt = {.url = "s3://bucket/key",
                           .is_listing = in.flag(),
                           .server = "https://host",
                           .was_redirected = in.rarely(),
                           .region = in.rarely() ? "" : "eu-west-1",
                           .key_source = in.flag() ? "" : "AWS_ACCESS_KEY_ID"};
  reply.body.append(as_bytes(in.rest()));
  const S3Error error = parse_s3_error(as_text(reply.body.view()));
  tally(!error.code.empty());
  expect(error.region.empty() || is_region_name(error.region), "a region cannot change the host");
  const IoError refused = refusal(attempt, reply);
  expect_printable(refused.what());
  expect(std::string_view(refused.what()).size() < 500, "a message quotes no more than a code");
}

Seeds remote_refusal_seeds() {
  return {choices({1, 0, 0, 0, 0}) +
              "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-1</Region></Error>",
          choices({3, 1, 0, 0, 1}) + "<Error><Code>NoSuchKey</Code><Key>a</Key></Error>"};
}

void remote_range(Input& in) {
  const std::vector<uint8_t> text = exact(in.rest());
  expect(bare_etag(as_text(text)).size() <= text.size(), "an ETag only loses characters");
  const std::optional<ContentRange> range = parse_content_range(as_text(text));
  if (!tally(range.has_value())) return;
  expect(range->size > 0 && range->first + range->size > range->first, "a range does not overflow");
  expect(!range->total || range->first + range->size <= *range->total, "a range lies in its file");
}

Seeds remote_range_seeds() {
  return {"bytes 0-99/1234", "bytes 7-7/*", "bytes 0-9223372036854775807/*", "W/\"a\""};
}

void remote_settings(Input& in) {
  const std::map<std::string, std::string> texts = {{"AWS_PROFILE", std::string(in.piece())},
                                                    {"/.aws/config", std::string(in.piece())},
                                                    {"/.aws/credentials", std::string(in.piece())}};
  const Lookup find = [&](const std::string& name) {
    return texts.contains(name) ? texts.at(name) : "";
  };
  accepts<UsageError>([&] {
    const AwsSettings settings = aws_settings(find, find);
    const S3Address address = s3_address(settings, settings.region, "bucket", in.rest());
    expect(percent_encoded(address.url(), ":/[]%") == address.url(), "an address is encoded");
    if (!settings.keys) return;
    for (const std::string& line :
         signed_headers("GET", address, settings.region, *settings.keys, 0)) {
      expect(lacks(line, "\n") && lacks(line, "\r"), "a key cannot add a line to the header");
    }
  });
}

Seeds remote_settings_seeds() {
  const std::string keys = "aws_access_key_id = A\r\naws_secret_access_key: B\n";
  return {pieces({"", "[default]\nregion=eu-1\n# a\ns3 =\n  addressing_style = virtual\n",
                  "[default]\n" + keys, "a b/c"}),
          pieces({"x",
                  "[profile x]\nservices = s\n" + keys +
                      "[services s]\ns3 =\n endpoint_url = http://[::1]:9000/a/\n",
                  "", "k"})};
}

void remote_botocore(Input& in) {
  const BotocoreAnswer answer = parse_botocore_answer(in.rest());
  expect_printable(answer.error);
  if (tally(answer.outcome == BotocoreAnswer::Outcome::kKeys)) {
    expect(are_well_formed(answer.keys), "a header can carry the keys");
  }
}

Seeds remote_botocore_seeds() { return {"keys\nA\nB\nC\n3600\n", "error\nOops\n", "none\n"}; }

void remote_url(Input& in) {
  std::string url = in.pick({"s3://", "https://", "http://"});
  url += in.rest();
  expect(form_decoded(percent_encoded(url)) == url, "decoding undoes encoding");
  accepts<UsageError>([&] {
    const std::string path = absolute_path(url);
    expect(is_url(path) && url.starts_with(path), "a URL stays as it is");
    expect(absolute_path(path) == path, "an absolute path is its own");
    expect(lacks(url_authority(path), "@"), "no user name is accepted");
    expect(can_be_listed(path) || lacks(path, "?"), "no query is accepted");
  });
}

Seeds remote_url_seeds() {
  return {choices({0}) + "bucket/a//b?/", choices({1}) + "user:word@host/a",
          choices({2}) + "[::1]:80/a%20b?c", choices({1}) + "host:8443/a%20b/"};
}

}  // namespace

Target remote_target() {
  return {"remote",
          {{"listing", remote_listing, remote_listing_seeds},
           {"refusal", remote_refusal, remote_refusal_seeds},
           {"range", remote_range, remote_range_seeds},
           {"settings", remote_settings, remote_settings_seeds},
           {"botocore", remote_botocore, remote_botocore_seeds},
           {"url", remote_url, remote_url_seeds}}};
}

}  // namespace stoker::fuzz

// Amazon's own hosts appear here only as text. No test of this file sends a request.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <map>
#include <thread>

#include "stoker/os/fork_delay.h"
#include "stoker/remote/hedging.h"
#include "stoker/remote/refusal.h"
#include "stoker/remote/s3_reply.h"
#include "stoker/remote/s3_request.h"
#include "stoker/storage/path.h"

namespace stoker {
namespace {

using Texts = std::map<std::string, std::string>;

// `texts` holds both the variables and the files, of a user whose home is /.
AwsSettings aws_settings_in(const Texts& texts) {
  const Lookup find = [&](const std::string& name) {
    return texts.contains(name) ? texts.at(name) : "";
  };
  return aws_settings(find, find);
}

std::string address_under(const Texts& texts, std::string_view bucket) {
  const AwsSettings settings = aws_settings_in(texts);
  return s3_address(settings, settings.region, bucket, "a b").url();
}

TEST(S3Address, FollowsAmazonsRules) {
  EXPECT_EQ(address_under({}, "data"), "https://data.s3.us-east-1.amazonaws.com/a%20b");
  EXPECT_EQ(address_under({{"AWS_DEFAULT_REGION", "cn-north-1"}}, "data"),
            "https://data.s3.cn-north-1.amazonaws.com.cn/a%20b");
  EXPECT_EQ(address_under({{"AWS_REGION", "eu-west-1"}, {"AWS_DEFAULT_REGION", "x"}}, "my.data"),
            "https://s3.eu-west-1.amazonaws.com/my.data/a%20b");
}

TEST(S3Address, TakesTheMostParticularEndpoint) {
  Texts texts = {{"/.aws/config", "[default]\nendpoint_url = http://one:80/\n"}};
  EXPECT_EQ(address_under(texts, "data"), "http://one/data/a%20b");
  texts["/.aws/config"] +=
      "services = mine\n[services mine]\ns3 =\n  endpoint_url = http://two/s3\n";
  EXPECT_EQ(address_under(texts, "data"), "http://two/s3/data/a%20b");
  texts["AWS_ENDPOINT_URL"] = "https://three:9000";
  EXPECT_EQ(address_under(texts, "data"), "https://three:9000/data/a%20b");
  texts["AWS_ENDPOINT_URL_S3"] = "https://four";
  texts["/.aws/config"] = "[default]\r\ns3 =\r\n\taddressing_style = virtual\r\n";
  EXPECT_EQ(address_under(texts, "data"), "https://data.four/a%20b");
}

TEST(AwsSettings, FindKeysInBotocoresOrder) {
  using Botocore = AwsSettings::Botocore;
  Texts texts;
  EXPECT_EQ(aws_settings_in(texts).botocore, Botocore::kIfInstalled);
  texts["AWS_EC2_METADATA_DISABLED"] = "true";
  EXPECT_EQ(aws_settings_in(texts).botocore, Botocore::kUnused);
  texts["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"] = "/keys";
  EXPECT_EQ(aws_settings_in(texts).botocore, Botocore::kNeeded);

  texts["AWS_PROFILE"] = "my lab";
  texts["/.aws/config"] =
      "[profile \"my lab\"]\naws_access_key_id=config\naws_secret_access_key=s\n";
  EXPECT_EQ(aws_settings_in(texts).keys->id, "config");
  texts["/.aws/config"] += "credential_process = x\n";
  EXPECT_EQ(aws_settings_in(texts).keys, std::nullopt);
  texts["/.aws/credentials"] = "; a\n[my lab]\nAWS_ACCESS_KEY_ID: file\naws_secret_access_key=s=\n";
  EXPECT_EQ(aws_settings_in(texts).keys->secret, "s=");
  texts["/.aws/config"] += "role_arn = arn:x\n";
  EXPECT_EQ(aws_settings_in(texts).botocore_reason, "role_arn in the profile \"my lab\"");
  texts.insert({{"AWS_ACCESS_KEY_ID", "variable"}, {"AWS_SECRET_ACCESS_KEY", "s\n"}});
  EXPECT_EQ(aws_settings_in(texts).keys->id, "variable");
}

// The signatures are those of botocore's S3SigV4Auth for the same requests.
TEST(S3Signature, EqualsBotocores) {
  constexpr std::time_t kNow = 1704164645;
  AwsSettings settings;
  AwsKeys keys = {"ID", "secret/+"};
  const auto signature = [&](std::string_view key, const Query& query) {
    const S3Address address = s3_address(settings, "eu-west-1", "examplebucket", key, query);
    return signed_headers("GET", address, "eu-west-1", keys, kNow).back();
  };
  EXPECT_THAT(
      signature("a b/k=v+/../é.jpg", {}),
      testing::EndsWith("22357436d25ebe9ca26635ca95ae44475c3621cbec556f85f8f0033407e9fa77"));
  settings.endpoint = "http://127.0.0.1:9000";
  keys.token = "TOKEN/+=";
  EXPECT_THAT(
      signature("", {{"prefix", ""}, {"delimiter", "/"}, {"continuation-token", "a/+="}}),
      testing::EndsWith("cdf69c165a4a6309652efffe36f0e3db42a57effe5dc2ac5e0779a94edaf70d0"));
}

TEST(S3Listing, IsDecodedOnlyIfItSaysThatItIsEncoded) {
  const std::string start =
      "<ListBucketResult><IsTruncated>false</IsTruncated>"
      "<Contents><Key>d/a+b%2B&amp;</Key><Size>3</Size></Contents>";
  const std::string end = "</ListBucketResult>";
  EXPECT_EQ(parse_listing(start + end, "d/")->names.at(0).name, "a+b%2B&");
  EXPECT_EQ(parse_listing(start + "<EncodingType>url</EncodingType>" + end, "d/")->names.at(0).name,
            "a b+&");
  EXPECT_FALSE(parse_listing(start, "d/"));
  EXPECT_FALSE(parse_listing(start + end, "e/"));
  EXPECT_FALSE(parse_listing(start + end, ""));
  EXPECT_FALSE(parse_listing("<!DOCTYPE a [<!ENTITY b \"c\">]>" + start + end, "d/"));
}

TEST(Refusal, NamesTheRegionWhereAmazonsHostIsUnknown) {
  HttpReply reply;
  reply.fault = HttpReply::Fault::kUnreachable;
  const Attempt attempt = {.url = "s3://data/a", .region = "eu-west-9"};
  EXPECT_THAT(refusal(attempt, reply).what(), testing::HasSubstr("region, eu-west-9 (AWS_REGION)"));
}

TEST(Hedging, WaitsForSeveralUsualTimesAndIsRationed) {
  using namespace std::chrono_literals;
  Hedging hedging;
  hedging.record(50ms, 1'000'000);
  EXPECT_EQ(hedging.limit(1000), 200ms);
  EXPECT_EQ(hedging.limit(8'000'000), 1600ms);
  int hedges = 0;
  for (int request = 0; request < 3200; ++request) {
    hedges += hedging.take_turn() ? 1 : 0;
    hedging.record(50ms, 1000);
  }
  EXPECT_NEAR(hedges, 100, 8);
}

TEST(UrlPath, KeepsAllButItsFinalSlashes) {
  EXPECT_EQ(absolute_path("s3://data/a//./../b?#/"), "s3://data/a//./../b?#");
  EXPECT_EQ(absolute_path("https://[::1]:8443/"), "https://[::1]:8443");
  EXPECT_EQ(absolute_path("./b/c.jpg", "s3://data/a/"), "s3://data/a/b/c.jpg");
  EXPECT_EQ(absolute_path("s3:x", "/here"), "/here/s3:x");
  EXPECT_THROW(absolute_path("s3://"), UsageError);
}

TEST(ForkSafeLock, LeavesAChildAFreeMutexAndWholeData) {
  std::mutex mutex;
  std::atomic<bool> is_whole = true;
  std::atomic<bool> stops = false;
  std::thread worker([&] {
    while (!stops) {
      const ForkSafeLock lock(mutex);
      is_whole = false;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      is_whole = true;
    }
  });
  for (int forks = 0; forks < 10; ++forks) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    const pid_t child = fork();
    // Under a sanitizer, exiting would report the parent's thread.
    if (child == 0) raise(mutex.try_lock() && is_whole ? SIGKILL : SIGTERM);
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(WTERMSIG(status), SIGKILL);
  }
  stops = true;
  worker.join();
}

}  // namespace
}  // namespace stoker

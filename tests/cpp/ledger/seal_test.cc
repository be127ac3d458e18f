#include "stoker/ledger/seal.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "stoker/ledger/setup.h"
#include "stoker/os/user_key.h"
#include "stoker/text/secrets.h"
#include "stoker/text/strings.h"
#include "support/temp_dir.h"

namespace stoker::ledger {
namespace {

Facts sealed_by(uint8_t user, Facts facts) {
  seal_facts(facts, [user] { return Digest{user}; });
  return facts;
}

Facts run_of(const std::string& arguments, uint8_t user = 1) {
  return sealed_by(user, {{"command", "python train.py " + arguments}});
}

std::string differences_of(const Facts& a, const Facts& b) {
  std::vector<std::string> headings;
  for (const FactPair& fact : differing_facts(a, b)) headings.push_back(heading_of(fact));
  return joined(headings, "; ");
}

TEST(Seal, HidesASecretUnderAnyName) {
  for (const char* arguments : {"--db-pass zebra",
                                "--hf hf_zebra",
                                "zebra",
                                "-pzebra",
                                "-p zebra",
                                "--x=zebra",
                                "x=zebra",
                                "--set=api_key=zebra",
                                "lr=1,token=zebra",
                                R"('{"a": 1, "hf_token": "zebra"}')",
                                "'Authorization: Bearer zebra'",
                                "--to https://hooks.example/services/T0/zebra",
                                "https://me:zebra@host/a",
                                "https://host/a?sig=zebra",
                                "WANDB.API_KEY zebra",
                                "zebra==",
                                "zebra=",
                                "--pass zebra=1",
                                "--zebraQxJ7Lk2Zp9",
                                "/no/such/zebra",
                                "'zebra",
                                "zebra.py"}) {
    for (const auto& [key, value] : run_of(arguments)) {
      EXPECT_EQ(value.find("zebra"), std::string::npos) << arguments;
    }
  }
  for (const char* pin : {"4821", "0042", "-4821", "48.21", "0.4821", "48e21", "48,21"}) {
    EXPECT_FALSE(cannot_be_secret(pin)) << pin;
  }
  const Facts facts = sealed_by(1, {{"env.NCCL_PROTO", "zebra"},
                                    {"env.OMP_NUM_THREADS", "4821"},
                                    {"env.STOKER_SEED", "zebra"},
                                    {"optimizer0.server", "zebra"},
                                    {"loader0.dataset_path", "/job/me:zebra@host"}});
  for (const auto& [key, value] : facts) {
    EXPECT_TRUE(key.starts_with(kSealPrefix) || value == kHiddenValue) << key;
  }
}

TEST(Seal, ShowsWhatCannotBeASecret) {
  const test::TempDir root;
  root.write("a.yaml", "");
  const Facts plain = {
      {"command",
       "python -u -m tools.train --lr 3e-4 --decay=0.00025 -b 256 --amp --resume False "
       "--batchSize -1 +model.depth=50 --out '{run}' --gpus '0,1' --config " +
           root.path("a.yaml")},
      {"env.CUBLAS_WORKSPACE_CONFIG", ":4096:8"},
      {"env.MKL_CBWR", "AVX2,STRICT"},
      {"env.PYTHONHASHSEED", "123456"},
      {"optimizer0.class", "AdamW"},
      {"optimizer0.betas", "(0.9, 0.99987), None"}};
  const Facts facts = sealed_by(1, plain);
  for (const auto& [key, value] : plain) EXPECT_EQ(facts.at(key), value);
  EXPECT_EQ(sealed_by(2, facts), facts);
}

TEST(Seal, NamesTheArgumentOrVariableThatDiffers) {
  const Facts a = run_of("--db-pass 4821 --model small name=first");
  EXPECT_EQ(differences_of(a, a), "");
  EXPECT_EQ(note_on_hidden_values(a, a), "");
  EXPECT_EQ(describe(differing_facts(a, run_of("--db-pass 4822 --model small name=first")).at(0)),
            "command (--db-pass) is python train.py --db-pass '<hidden 1>' --model '<hidden>' "
            "'name=<hidden>' in A and python train.py --db-pass '<hidden 2>' --model '<hidden>' "
            "'name=<hidden>' in B");
  EXPECT_EQ(differences_of(a, run_of("--amp --db-pass 4821 --model small name=second")),
            "command (--amp and name)");
  EXPECT_EQ(differences_of(a, run_of("--model small --db-pass 4821 name=first")), "command");
  EXPECT_EQ(differences_of(run_of("abc"), run_of("7")), "command (argument 2)");
  EXPECT_EQ(differences_of(sealed_by(1, {{"env.A", "one"}, {"env.B", "two"}}),
                           sealed_by(1, {{"env.A", "one"}, {"env.B", "three"}})),
            "env.B");
}

TEST(Seal, IgnoresTheSealOfAnEarlierValue) {
  const Facts before = sealed_by(1, {{"optimizer0.mode", "slow"}});
  Facts after = before;
  after["optimizer0.mode"] = "None";
  EXPECT_EQ(differences_of(before, after), "optimizer0.mode");
}

TEST(Seal, TellsMostValuesApartWithoutTheKeyButConfirmsNoGuess) {
  const Facts stored = run_of("--pin 4821");
  EXPECT_EQ(differences_of(stored, run_of("--pin 4821", 2)), "");
  EXPECT_NE(note_on_hidden_values(stored, run_of("--pin 4821", 2)).find("values of --pin are"),
            std::string::npos);
  int candidates = 0;
  for (int pin = 4000; pin < 5000; ++pin) {
    candidates += differing_facts(stored, run_of(fmt::format("--pin {}", pin), 2)).empty() ? 1 : 0;
  }
  EXPECT_GT(candidates, 1000 / 32);
  EXPECT_LT(candidates, 1000 / 8);
}

TEST(Seal, FindsNoDifferenceFromAValueThatALedgerLeftOut) {
  const Facts stored = run_of("--token '<hidden>' '--key=<hidden>' 'https://<hidden>@host/a' -n 5");
  const Facts again = run_of("--token abc --key=7 https://me:x@host/a -n 5");
  EXPECT_EQ(differences_of(stored, again), "");
  EXPECT_NE(note_on_hidden_values(stored, again), "");
  EXPECT_EQ(differences_of(stored, run_of("--token abc --key=7 https://me:x@host/a -n 6")),
            "command (-n)");
}

TEST(UserKey, IsKeptInAFileThatOnlyItsOwnerReads) {
  namespace fs = std::filesystem;
  const test::TempDir root;
  const std::string path = root.path("state/key");
  const Digest key = key_in_file(path);
  EXPECT_EQ(key_in_file(path), key);
  EXPECT_NE(key_in_file(root.path("state/other")), key);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  fs::permissions(path, fs::perms::others_read, fs::perm_options::add);
  EXPECT_NE(key_in_file(path), key);
  EXPECT_NE(key_in_file(path + "/below-a-file"), key_in_file(path + "/below-a-file"));
}

}  // namespace
}  // namespace stoker::ledger

#include "stoker/ledger/seal.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "stoker/base/error.h"
#include "stoker/ledger/host_facts.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/secrets.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"

namespace stoker::ledger {
namespace {

constexpr std::string_view kCommand = "command";

// What libraries define for the variables that are recorded, and torch for its optimizers.
constexpr auto kKnownSettings = std::to_array<std::string_view>(
    {"4096",   "AUTO",  "AVX",  "AVX2",   "AVX512",  "AVX512_CORE", "COMPATIBLE",
     "LL",     "LL128", "NVLS", "Ring",   "SSE4_2",  "STRICT",      "Simple",
     "Tensor", "Tree",  "avx2", "avx512", "default", "random",      "strong_wolfe"});

bool is_public_setting(std::string_view value) {
  return std::ranges::all_of(split_at_any(value, ",: ()"), [](std::string_view part) {
    return std::ranges::count(kKnownSettings, part) > 0 || cannot_be_secret(part);
  });
}

// An optimizer computes with its numbers, so they are no secrets, however long they are.
bool is_optimizers_numbers(std::string_view value) {
  return std::ranges::all_of(split_at_any(value, ", ()"), [](std::string_view part) {
    return part.find_first_not_of("0123456789.e+-") == std::string_view::npos ||
           is_public_setting(part);
  });
}

// A bare word may be a password that some folder happens to share.
bool is_existing_path(const std::string& value) {
  std::error_code ignored;
  return value.find_first_of("/.") != std::string::npos && std::filesystem::exists(value, ignored);
}

bool needs_seal(std::string_view fact, const std::string& value) {
  if (fact.starts_with("optimizer")) {
    return !fact.ends_with(".class") && !is_optimizers_numbers(value);
  }
  return fact == kCommand || fact.starts_with("env.") || fact.ends_with(".dataset_path");
}

bool is_public_fact(std::string_view fact, const std::string& value) {
  if (fact.ends_with(".dataset_path")) return is_existing_path(value);
  // A run cannot be rebuilt without its seeds.
  return (fact.ends_with("SEED") && integer_in<uint64_t>(value)) || is_public_setting(value);
}

std::vector<std::string> words_of_command(const std::string& command) {
  try {
    return split_command(command);
  } catch (const UsageError&) {
    return {command};
  }
}

// Anybody can test a guess against the check, so it is short enough for one wrong guess in 16 to
// pass, or one in 256 for a long word.
std::string seal_of(const std::string& word, const Digest& key) {
  constexpr size_t kLongWord = 16;
  if (word.find(kHiddenValue) != std::string::npos) return "-";  // Its value is lost.
  return fmt::format("{}:{}", to_hex(hmac_sha256(key, as_bytes(word))).substr(0, 16),
                     to_hex(sha256(as_bytes(word))).substr(0, word.size() < kLongWord ? 1 : 2));
}

std::string seals_of(const std::vector<std::string>& words, const Digest& key) {
  std::string seals = to_hex(sha256(key)).substr(0, 16);
  for (const std::string& word : words) seals += ' ' + seal_of(word, key);
  return seals;
}

}  // namespace

void seal_facts(Facts& facts, const std::function<Digest()>& key) {
  Facts seals;
  for (auto& [fact, value] : facts) {
    const std::string seals_fact = fmt::format("{}{}", kSealPrefix, fact);
    if (fact.starts_with(kSealPrefix) || facts.contains(seals_fact) || !needs_seal(fact, value)) {
      continue;
    }
    if (fact != kCommand) {
      seals[seals_fact] = seals_of({value}, key());
      if (!is_public_fact(fact, value)) value = kHiddenValue;
      continue;
    }
    std::vector<std::string> words = words_of_command(value);
    seals[seals_fact] = seals_of(words, key());
    std::ranges::transform(public_arguments(words, is_existing_path), words.begin(),
                           &Argument::shown);
    value = describe_command(words);
  }
  facts.merge(seals);
}

std::vector<SealedWord> sealed_words(const Facts& facts, std::string_view fact) {
  const std::string& value = facts.find(fact)->second;
  std::vector<SealedWord> words;
  if (fact == kCommand) {
    const auto anything = [](const std::string&) { return true; };
    for (Argument& argument : public_arguments(words_of_command(value), anything)) {
      words.push_back({std::move(argument.name), std::move(argument.shown), "", "", ""});
    }
  } else {
    words.push_back({"", value, "", "", ""});
  }
  // A value that needs no seal may have replaced one that left its seal behind.
  const auto stored = facts.find(fmt::format("{}{}", kSealPrefix, fact));
  if (stored == facts.end() || !needs_seal(fact, value)) return words;
  const std::vector<std::string_view> seals = split_at_any(stored->second, " ");
  if (seals.size() != words.size() + 1) return words;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::vector<std::string_view> parts = split_at_any(seals[i + 1], ":");
    if (parts.size() != 2) continue;
    words[i].key_id = seals[0];
    words[i].digest = parts[0];
    words[i].check = parts[1];
  }
  return words;
}

}  // namespace stoker::ledger

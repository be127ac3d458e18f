#include "stoker/ledger/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "stoker/ledger/host_facts.h"
#include "stoker/ledger/seal.h"
#include "stoker/text/humanize.h"
#include "stoker/text/secrets.h"

namespace stoker::ledger {
namespace {

enum class Likeness : uint8_t { kSame, kUnknown, kDifferent };

Likeness likeness_of(const SealedWord& a, const SealedWord& b) {
  const size_t hidden_a = a.shown.find(kHiddenValue);
  const size_t hidden_b = b.shown.find(kHiddenValue);
  const size_t known = std::min(hidden_a, hidden_b);
  if (a.shown.compare(0, known, b.shown, 0, known) != 0) return Likeness::kDifferent;
  if (known == std::string::npos) return Likeness::kSame;
  if (a.digest.empty() || b.digest.empty()) {
    // A word that is neither hidden nor sealed has a shape that a hidden one lacks.
    const bool is_plain = (a.digest.empty() && hidden_a == std::string::npos) ||
                          (b.digest.empty() && hidden_b == std::string::npos);
    return is_plain ? Likeness::kDifferent : Likeness::kUnknown;
  }
  if (a.key_id == b.key_id) return a.digest == b.digest ? Likeness::kSame : Likeness::kDifferent;
  return a.check == b.check ? Likeness::kUnknown : Likeness::kDifferent;
}

// The words of one fact in both runs, compared argument by argument.
class WordComparison {
 public:
  WordComparison(std::vector<SealedWord> a, std::vector<SealedWord> b)
      : a_(std::move(a)), b_(std::move(b)) {
    differs_ = !std::ranges::equal(a_, b_, [](const SealedWord& one, const SealedWord& other) {
      return likeness_of(one, other) != Likeness::kDifferent;
    });
    if (!differs_) {
      for (size_t i = 0; i < a_.size(); ++i) compare(a_[i], b_[i]);
      return;
    }
    std::map<std::string, std::pair<Words, Words>> arguments;
    for (SealedWord& word : a_) arguments[word.name].first.push_back(&word);
    for (SealedWord& word : b_) arguments[word.name].second.push_back(&word);
    for (const auto& [name, words] : arguments) {
      if (words.first.size() != words.second.size()) {
        different_.insert(name);
        continue;
      }
      for (size_t i = 0; i < words.first.size(); ++i) compare(*words.first[i], *words.second[i]);
    }
  }

  bool differs() const { return differs_; }
  const std::set<std::string>& unknown() const { return unknown_; }

  FactPair pair(std::string_view key) const {
    if (key != "command") return {std::string(key), a_[0].shown, b_[0].shown};
    return {std::string(key), text_of(a_), text_of(b_), {different_.begin(), different_.end()}};
  }

 private:
  using Words = std::vector<SealedWord*>;

  void compare(SealedWord& a, SealedWord& b) {
    const Likeness likeness = likeness_of(a, b);
    if (likeness == Likeness::kUnknown) unknown_.insert(a.name);
    if (likeness != Likeness::kDifferent) return;
    different_.insert(a.name);
    if (a.shown == b.shown && a.shown.ends_with(kHiddenValue)) {
      a.shown.insert(a.shown.size() - 1, " 1");
      b.shown.insert(b.shown.size() - 1, " 2");
    }
  }

  static std::string text_of(const std::vector<SealedWord>& words) {
    std::vector<std::string> shown(words.size());
    std::ranges::transform(words, shown.begin(), &SealedWord::shown);
    return describe_command(shown);
  }

  std::vector<SealedWord> a_;
  std::vector<SealedWord> b_;
  bool differs_ = false;
  std::set<std::string> different_;
  std::set<std::string> unknown_;
};

}  // namespace

std::string value_of(const Facts& facts, std::string_view key) {
  const auto place = facts.find(key);
  return place == facts.end() ? "unset" : place->second;
}

std::optional<FactPair> compare_fact(const Facts& a, std::string_view key_a, const Facts& b,
                                     std::string_view key_b) {
  if (!a.contains(key_a) && !b.contains(key_b)) return {};
  if (!a.contains(key_a) || !b.contains(key_b)) {
    return FactPair{std::string(key_a), value_of(a, key_a), value_of(b, key_b)};
  }
  const WordComparison words(sealed_words(a, key_a), sealed_words(b, key_b));
  return words.differs() ? std::optional(words.pair(key_a)) : std::nullopt;
}

std::vector<FactPair> differing_facts(const Facts& a, const Facts& b) {
  std::set<std::string_view> keys;
  for (const Facts* facts : {&a, &b}) {
    for (const auto& entry : *facts) keys.insert(entry.first);
  }
  std::vector<FactPair> pairs;
  for (const std::string_view key : keys) {
    if (key.starts_with(kSealPrefix)) continue;
    if (auto pair = compare_fact(a, key, b, key)) pairs.push_back(std::move(*pair));
  }
  return pairs;
}

std::string note_on_hidden_values(const Facts& a, const Facts& b) {
  std::vector<std::string> names;
  for (const auto& [key, value] : a) {
    if (key.starts_with(kSealPrefix) || !b.contains(key)) continue;
    const WordComparison words(sealed_words(a, key), sealed_words(b, key));
    for (const std::string& name : words.unknown()) names.push_back(name.empty() ? key : name);
  }
  if (names.empty()) return "";
  return fmt::format(
      "Stoker cannot tell whether the hidden values of {} are equal, because the runs did not seal "
      "them with one key. To compare such values, give all runs one "
      "~/.local/state/stoker/ledger-key.",
      listed(names));
}

std::string heading_of(const FactPair& fact) {
  return fact.arguments.empty() ? fact.key
                                : fmt::format("{} ({})", fact.key, listed(fact.arguments));
}

std::string describe(const FactPair& fact) {
  return fmt::format("{} is {} in A and {} in B", heading_of(fact), fact.a, fact.b);
}

}  // namespace stoker::ledger

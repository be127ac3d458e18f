#include "stoker/check/host_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "stoker/base/error.h"
#include "stoker/net/network.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker::check {
namespace {

constexpr size_t kMostHosts = 1024;
constexpr int kMostSlots = 65535;

std::string shown(std::string_view text) {
  return fmt::format("\"{}{}\"", printable(text.substr(0, 60)), text.size() > 60 ? "..." : "");
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_plain_name(std::string_view name) {
  const auto is_word = [](char c) { return is_letter_or_digit(c) || c == '_'; };
  return !name.empty() && name.size() <= 253 && is_word(name[0]) &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
}

int read_number(std::string_view text, std::string_view what, int least) {
  const std::optional<int> number = integer_in<int>(text);
  if (!number || *number < least || *number > kMostSlots) {
    throw UsageError(fmt::format("{} must be a whole number from {} to {}, not {}.", what, least,
                                 kMostSlots, shown(text)));
  }
  return *number;
}

std::string read_user(std::string_view user) {
  if (!is_plain_name(user)) throw UsageError(fmt::format("{} is not a user name.", shown(user)));
  return std::string(user);
}

// "[user@]name[:slots]", where an IPv6 address may stand in brackets.
HostEntry read_host(std::string_view word) {
  HostEntry entry;
  std::string_view name = word;
  if (const size_t at = name.find('@'); at != std::string_view::npos) {
    entry.user = read_user(name.substr(0, at));
    name.remove_prefix(at + 1);
  }
  std::string_view slots = "1";
  const size_t colon = name.rfind(':');
  if (colon != std::string_view::npos && !name.ends_with(']') && !IpAddress::parse(name)) {
    slots = name.substr(colon + 1);
    name = name.substr(0, colon);
  }
  if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
  if (!is_plain_name(name) && !IpAddress::parse(name)) {
    throw UsageError(fmt::format(
        "{} is not a host. A name has only letters, digits, dots, hyphens and underscores, and "
        "starts with a letter or digit; write out ranges and relative names such as +n0.",
        shown(word)));
  }
  entry.name = name;
  if (slots != "*" && slots != "auto") entry.slots = read_number(slots, "The count of slots", 0);
  return entry;
}

void apply_setting(HostEntry& entry, std::string key, std::string_view value) {
  std::ranges::replace(key, '-', '_');
  if (is_among(key, {"slots", "cpu", "count"})) {
    entry.slots = read_number(value, key, 0);
  } else if (is_among(key, {"username", "user_name"})) {
    entry.user = read_user(value);
  } else if (key == "port") {
    entry.ssh_port = read_number(value, key, 1);
  } else if (!is_among(key, {"max_slots", "slots_max", "max_cpu", "cpu_max", "max_count",
                             "count_max", "boards", "sockets", "sockets_per_board", "cores",
                             "cores_per_socket", "cpu_set", "slot"})) {
    throw UsageError(fmt::format(
        "{} is not a setting. Those in use are slots, max_slots, username and port.", shown(key)));
  }
}

// Returns a host file's content without its comments, and with "\n" for every end of a line. Lines
// keep their numbers.
std::string plain_lines(std::string_view content) {
  if (content.starts_with("\xef\xbb\xbf")) content.remove_prefix(3);
  std::string text;
  bool in_line_comment = false;
  bool in_block_comment = false;
  for (; !content.empty(); content.remove_prefix(1)) {
    if (content.starts_with("\r\n")) continue;
    if (content[0] == '\n' || content[0] == '\r') {
      text += '\n';
      in_line_comment = false;
    } else if (!in_line_comment && content.starts_with(in_block_comment ? "*/" : "/*")) {
      in_block_comment = !in_block_comment;
      content.remove_prefix(1);
      text += ' ';
    } else if (!in_line_comment && !in_block_comment) {
      in_line_comment = content[0] == '#' || content.starts_with("//");
      if (content.starts_with("\xc2\xa0")) {  // a no-break space, from a web page
        content.remove_prefix(1);
        text += ' ';
      } else if (!in_line_comment) {
        text += content[0] == '=' ? std::string_view(" = ") : content.substr(0, 1);
      }
    }
  }
  if (in_block_comment) throw UsageError("a comment that starts with /* has no */.");
  return text;
}

}  // namespace

void HostList::add(const HostEntry& entry) {
  const auto known = std::ranges::find_if(entries_, [&](const HostEntry& other) {
    return other.name == entry.name && other.ssh_port == entry.ssh_port;
  });
  if (known != entries_.end()) {
    known->slots = std::min(known->slots + entry.slots, kMostSlots);
    if (known->user.empty()) known->user = entry.user;
  } else if (entries_.size() < kMostHosts) {
    entries_.push_back(entry);
  } else {
    throw UsageError(fmt::format("There are more than {} hosts. Check them in parts.", kMostHosts));
  }
}

void HostList::add_list(std::string_view list) {
  for (const std::string_view word : split_at_any(list, ", \t\r\n")) add(read_host(word));
}

void HostList::add_line(std::string_view line) {
  std::vector<std::string_view> words = split_at_any(line, " \t\f\v");
  if (words.empty()) return;
  // A line of a rank file: "rank 0=h1 slot=0-3".
  if (words.size() >= 4 && words[0] == "rank" && words[2] == "=") {
    words.erase(words.begin(), words.begin() + 3);
  }
  if (words[0].starts_with('^')) {
    excluded_.push_back(read_host(words[0].substr(1)).name);
    return;
  }
  HostEntry entry = read_host(words[0]);
  for (size_t i = 1; i < words.size(); i += 3) {
    if (i + 2 >= words.size() || words[i + 1] != "=") {
      throw UsageError(fmt::format(
          "{} follows the host, but is not like slots=4. Each host needs a line of its own.",
          shown(words[i])));
    }
    apply_setting(entry, std::string(words[i]), words[i + 2]);
  }
  add(entry);
}

void HostList::add_file(std::string_view content, std::string_view path) {
  std::string place = printable(path);
  try {
    if (content.find('\0') != std::string_view::npos) {
      throw UsageError("it is not plain text (UTF-16?). Save it as UTF-8, as mpirun needs too.");
    }
    const std::string text = plain_lines(content);
    size_t number = 0;
    for (const std::string_view line : split(text, '\n')) {
      place = fmt::format("{}, line {}", printable(path), ++number);
      add_line(line);
    }
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", place, error.what()));
  }
}

std::vector<HostEntry> HostList::entries() const {
  std::vector<HostEntry> kept = entries_;
  std::erase_if(kept, [&](const HostEntry& entry) {
    return std::ranges::find(excluded_, entry.name) != excluded_.end();
  });
  return kept;
}

}  // namespace stoker::check

#include "stoker/os/user_key.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "stoker/base/descriptor.h"
#include "stoker/base/environment.h"

namespace stoker {
namespace {

std::optional<Digest> read_key(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  Digest key{};
  const bool is_sound = file && fstat(file.number(), &status) == 0 &&
                        (status.st_mode & S_IROTH) == 0 &&
                        read(file.number(), key.data(), key.size()) == std::ssize(key);
  return is_sound ? std::optional(key) : std::nullopt;
}

// link() never replaces a file, and the name appears only with the whole key behind it.
void offer_key(const std::string& path, const Digest& key) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  std::string draft = path + ".XXXXXX";
  Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return;
  if (write(file.number(), key.data(), key.size()) == std::ssize(key) &&
      close(file.release()) == 0) {
    std::filesystem::create_hard_link(draft, path, ignored);
  }
  unlink(draft.c_str());
}

}  // namespace

std::string user_key_path(const std::string& name) {
  const std::string state = own_variable("XDG_STATE_HOME");
  if (state.starts_with('/')) return state + "/stoker/" + name;
  const std::string home = own_variable("HOME");
  return home.starts_with('/') ? home + "/.local/state/stoker/" + name : "";
}

Digest key_in_file(const std::string& path) {
  if (const auto key = read_key(path)) return *key;
  const Digest fresh = secret_random_bytes();
  if (!path.empty()) offer_key(path, fresh);
  return read_key(path).value_or(fresh);
}

const Digest& ledger_key() {
  static const Digest key = key_in_file(user_key_path("ledger-key"));
  return key;
}

}  // namespace stoker

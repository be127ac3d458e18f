#include "stoker/ledger/host_facts.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "stoker/base/cpu_count.h"
#include "stoker/base/cpu_model.h"
#include "stoker/base/sha256.h"
#include "stoker/base/text.h"
#include "stoker/base/version.h"
#include "stoker/base/wording.h"

namespace stoker::ledger {
namespace {

namespace fs = std::filesystem;

// Whole names only: a prefix could let a secret in.
constexpr const char* kVariables[] = {"ATEN_CPU_CAPABILITY",
                                      "CUBLAS_WORKSPACE_CONFIG",
                                      "CUDA_VISIBLE_DEVICES",
                                      "DNNL_MAX_CPU_ISA",
                                      "MKL_CBWR",
                                      "MKL_DYNAMIC",
                                      "MKL_ENABLE_INSTRUCTIONS",
                                      "MKL_NUM_THREADS",
                                      "NCCL_ALGO",
                                      "NCCL_PROTO",
                                      "NVIDIA_TF32_OVERRIDE",
                                      "OMP_DYNAMIC",
                                      "OMP_NUM_THREADS",
                                      "ONEDNN_MAX_CPU_ISA",
                                      "OPENBLAS_NUM_THREADS",
                                      "PL_GLOBAL_SEED",
                                      "PL_SEED_WORKERS",
                                      "PYTHONHASHSEED",
                                      "STOKER_SEED",
                                      "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"};

constexpr std::string_view kHidden = "<hidden>";

// Empty unless it is a regular file: reading a pipe would take the job's input.
std::string content_of(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size > (uintmax_t{64} << 20)) return "";
  std::string content(size, '\0');
  std::ifstream file(path, std::ios::binary);
  return file.read(content.data(), static_cast<std::streamsize>(size)) ? content : "";
}

std::string first_line_of(const fs::path& path) {
  const std::string content = content_of(path);
  return content.substr(0, content.find_first_of("\r\n"));
}

// "--api-key" is, "--max_tokens" and "--tokenizer" are not.
bool names_a_secret(std::string_view name) {
  std::string word;
  for (const char c : std::string(name) + ' ') {
    if (std::isalpha(static_cast<unsigned char>(c)) != 0) {
      word += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
      continue;
    }
    for (const char* secret : {"token", "key", "secret", "password", "passwd", "passphrase", "pwd",
                               "auth", "authorization", "credential", "credentials", "secrets"}) {
      if (word.ends_with(secret)) return true;
    }
    word.clear();
  }
  return false;
}

std::string without_secrets(std::string argument) {
  if (const size_t scheme = argument.find("://"); scheme != std::string::npos) {
    const size_t host = scheme + 3;
    if (const size_t query = argument.find('?', host); query != std::string::npos) {
      argument.replace(query + 1, std::string::npos, kHidden);
    }
    const size_t at = argument.rfind('@');
    if (at != std::string::npos && at >= host) argument.replace(host, at - host, kHidden);
  }
  // Also within a value: --set=api_key=..., a=1,token=..., {"token": ...}, Authorization: ...
  for (size_t start = 0, at = 0; (at = argument.find_first_of("=:", start)) != std::string::npos;
       start = at + 1) {
    if (!names_a_secret(std::string_view(argument).substr(start, at - start))) continue;
    return argument.replace(at + 1, std::string::npos, kHidden);
  }
  return argument;
}

std::string head_of(const fs::path& git) {
  std::string head = first_line_of(git / "HEAD");
  if (!head.starts_with("ref: ")) return head;
  const std::string reference = head.substr(5);
  const fs::path common = git / first_line_of(git / "commondir");  // differs in a worktree
  if (std::string loose = first_line_of(common / reference); !loose.empty()) return loose;
  const std::string packed = fmt::format("\n{}", content_of(common / "packed-refs"));
  const size_t end = packed.find(fmt::format(" {}\n", reference));
  if (end == std::string::npos) return "";
  const size_t start = packed.rfind('\n', end) + 1;
  return packed.substr(start, end - start);
}

}  // namespace

std::string describe_command(std::span<const std::string> command) {
  std::string text;
  bool hide = false;
  for (const std::string& argument : command) {
    const bool is_option = argument.starts_with("--");
    text += text.empty() ? "" : " ";
    text += printable(
        shell_word(hide && !is_option ? std::string(kHidden) : without_secrets(argument)));
    // Configuration libraries also take pairs without hyphens: WANDB.API_KEY value.
    hide = argument.find_first_of("=:/ ") == std::string::npos && !argument.ends_with(".py") &&
           names_a_secret(argument);
  }
  return text;
}

std::string git_commit(const std::string& folder) {
  std::error_code error;
  for (fs::path place = fs::absolute(folder, error); !place.empty(); place = place.parent_path()) {
    const fs::path git = place / ".git";
    if (fs::is_directory(git, error)) return head_of(git);
    const std::string link = first_line_of(git);
    if (link.starts_with("gitdir: ")) return head_of(place / link.substr(8));
    if (place == place.parent_path()) break;
  }
  return "";
}

Facts host_facts(std::span<const std::string> command, const std::string& script) {
  Facts facts = {{"stoker.version", std::string(version())},
                 {"cpu.model", cpu_model()},
                 {"cpu.count", std::to_string(process_cpus())},
                 {"command", describe_command(command)}};
  if (utsname system{}; uname(&system) == 0) {
    facts["system"] = fmt::format("{} {}", system.sysname, system.machine);
  }
  for (const char* name : kVariables) {
    if (const char* value = std::getenv(name)) facts[fmt::format("env.{}", name)] = value;
  }
  if (const std::string source = content_of(script); !source.empty()) {
    facts["script.sha256"] = to_hex(sha256(as_bytes(source)));
  }
  const std::string folder = fs::path(script).parent_path();
  std::string commit = folder.empty() ? "" : git_commit(folder);
  if (commit.empty()) commit = git_commit(".");
  if (!commit.empty()) facts["git.commit"] = commit;
  return facts;
}

}  // namespace stoker::ledger

#include "stoker/ledger/host_facts.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "stoker/base/sha256.h"
#include "stoker/base/version.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/cpu_model.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/text.h"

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

// A file's content, or "" unless it is a regular file: reading a pipe would take the job's input.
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
  for (const std::string& argument : command) {
    text += text.empty() ? "" : " ";
    text += printable(shell_word(argument));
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

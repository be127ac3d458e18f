#include "stoker/watch/hosts/remote_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <optional>

#include "stoker/base/clock.h"
#include "stoker/base/error.h"
#include "stoker/check/host_list.h"
#include "stoker/net/network.h"
#include "stoker/os/launcher.h"
#include "stoker/os/system_paths.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"
#include "stoker/watch/supervisor/job_start.h"

namespace stoker::watch::hosts {
namespace {

// Options without their hyphens, by the number of values that follow. For Open MPI and MPICH:
constexpr std::string_view kMpirunFlags =
    "allow-run-as-root oversubscribe nooversubscribe tag-output timestamp-output report-bindings "
    "display-map display-allocation merge-stderr-to-stdout nolocal pernode use-hwthread-cpus v "
    "verbose q quiet l prepend-rank genvall envall bynode byslot";
constexpr std::string_view kMpirunOptions =
    "n np c N H host hosts hostfile machinefile default-hostfile f rankfile rf x map-by bind-to "
    "rank-by npernode npersocket ppn perhost wdir wd prefix output-filename output timeout stdin "
    "cpu-set cpu-list launcher launcher-exec bootstrap iface genvlist envlist tune";
constexpr std::string_view kMpirunPairs = "mca gmca prtemca pmixmca omca env genv";
constexpr std::string_view kSrunFlags =
    "l label u unbuffered v verbose Q quiet K kill-on-bad-exit exclusive overlap exact O "
    "overcommit";
constexpr std::string_view kSrunOptions =
    "N nodes n ntasks ntasks-per-node c cpus-per-task G gpus gpus-per-node gpus-per-task gres p "
    "partition t time w nodelist x exclude J job-name o output e error A account mem mpi";
// With these options the launcher finds, copies or confines the program in ways of its own, so the
// command is left alone.
constexpr std::string_view kUntouchable = "app configfile path preload-binary multi-prog bcast";

bool is_in(std::string_view list, std::string_view word) {
  return std::ranges::count(split_at_any(list, " "), word) > 0;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// Empty if the word is no option.
std::string_view option_name(std::string_view word) {
  if (!word.starts_with('-')) return {};
  word.remove_prefix(word.starts_with("--") ? 2 : 1);
  return word.substr(0, word.find('='));
}

bool is_srun(std::span<const std::string> command) { return base_name(command[0]) == "srun"; }

bool runs_python(std::string_view word) {
  const std::string_view name = base_name(word);
  if (word.starts_with('-') || word.find('=') != std::string_view::npos) return false;
  return name == "torchrun" || name == "accelerate" ||
         (name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == name.npos);
}

// Past the options, if all of them are known.
std::optional<size_t> skip_options(std::span<const std::string> words, bool for_srun) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view name = option_name(words[i]);
    if (name.empty()) return i;
    if (words[i].find('=') != std::string::npos) continue;
    if (is_in(for_srun ? kSrunOptions : kMpirunOptions, name)) {
      i += 1;
    } else if (!for_srun && is_in(kMpirunPairs, name)) {
      i += 2;
    } else if (!is_in(for_srun ? kSrunFlags : kMpirunFlags, name)) {
      return std::nullopt;
    }
  }
  return std::nullopt;
}

std::optional<size_t> find_program(std::span<const std::string> words, bool for_srun) {
  if (has_own_supervisor(words)) return std::nullopt;
  const std::optional<size_t> first = skip_options(words, for_srun);
  const size_t python = std::ranges::find_if(words, runs_python) - words.begin();
  for (size_t i = 0; i < first.value_or(python); ++i) {
    if (is_in(kUntouchable, option_name(words[i]))) return std::nullopt;
  }
  if (!first) return python < words.size() ? std::optional(python) : std::nullopt;
  // A launcher also looks for a bare name in the working folder, and a shell does not.
  const std::string& program = words[*first];
  const bool is_found_alike = program.find('/') != std::string::npos || runs_python(program) ||
                              is_in("sh bash env numactl taskset uv conda", program);
  return is_found_alike ? first : std::nullopt;
}

bool lists_other_host(std::string_view option, const std::string& value) {
  check::HostList list;
  try {
    if (is_in("H host hosts", option)) {
      list.add_list(value);
    } else if (!names_a_stream(value)) {
      std::ifstream file(value);
      list.add_file(std::string(std::istreambuf_iterator<char>(file), {}), value);
    }
  } catch (const std::exception&) {
    return true;
  }
  const std::vector<check::HostEntry> hosts = list.entries();
  return hosts.empty() || std::ranges::any_of(hosts, [](const check::HostEntry& host) {
           return !names_this_host(host.name);
         });
}

// The options of `stoker run` for the limits that differ from the defaults, each followed by a
// space.
std::string options_for(const Limits& limits) {
  std::string options = limits.warn_only ? "--warn-only " : "";
  const auto add = [&](const char* name, std::optional<Millis> given, std::optional<Millis> usual) {
    if (given && given != usual) options += fmt::format("--{} {} ", name, seconds_of(*given));
  };
  const Limits usual;
  add("stall-timeout", limits.stall_timeout, usual.stall_timeout);
  add("exit-timeout", limits.exit_timeout, usual.exit_timeout);
  add("stall-warning", limits.stall_warning, usual.stall_warning);
  add("exit-warning", limits.exit_warning, usual.exit_warning);
  return options;
}

}  // namespace

bool reaches_other_hosts(std::span<const std::string> command, const Lookup& variable) {
  const std::string_view name = base_name(command[0]);
  if (!is_in("mpirun mpiexec orterun prterun srun", name.substr(0, name.find('.')))) return false;
  bool names_hosts = false;
  bool is_in_program = false;
  for (size_t i = 1; i < command.size(); ++i) {
    is_in_program = command[i] != ":" && (is_in_program || runs_python(command[i]));
    if (is_in_program) continue;
    const std::string_view option = option_name(command[i]);
    const size_t equals = command[i].find('=');
    const std::string next = i + 1 < command.size() ? command[i + 1] : "";
    const std::string value = equals != std::string::npos ? command[i].substr(equals + 1) : next;
    if (is_srun(command)) {
      if (option == "N" || option == "nodes") return leading_integer(value, 0) > 1;
      if (option.starts_with('N')) return leading_integer(option.substr(1), 0) > 1;
    } else if (is_in("H host hosts hostfile machinefile default-hostfile f rankfile rf", option)) {
      if (lists_other_host(option, value)) return true;
      names_hosts = true;
    }
  }
  return !names_hosts && has_several_hosts_allotted(variable);
}

std::vector<size_t> program_places(std::span<const std::string> command) {
  std::vector<size_t> places;
  for (size_t start = 1; start < command.size();) {
    const size_t end =
        std::ranges::find(command.subspan(start), ":") - command.subspan(start).begin();
    if (const auto place = find_program(command.subspan(start, end), is_srun(command))) {
      places.push_back(start + *place);
    }
    start += end + 1;
  }
  return places;
}

std::vector<std::string> with_supervisors(std::span<const std::string> command,
                                          const std::string& executable, const std::string& here,
                                          const Limits& limits) {
  const std::string script =
      "[ \"$(uname -n)\" != " + shell_word(here) +
      R"( ] || exec "$@"; )"
      R"(for s in "$0" stoker; do "$s" run --help >/dev/null 2>&1 </dev/null && )"
      R"(exec "$s" run )" +
      options_for(limits) +
      R"(-- "$@"; done; )"
      R"sh(echo "stoker: Stoker is not installed on $(uname -n), so a rank goes unwatched." >&2; )sh"
      R"(exec "$@")";
  const std::vector<size_t> places = program_places(command);
  std::vector<std::string> result;
  for (size_t i = 0; i < command.size(); ++i) {
    if (std::ranges::count(places, i) > 0) {
      result.insert(result.end(), {"/bin/sh", "-c", script, executable});
    }
    result.push_back(command[i]);
  }
  return result;
}

}  // namespace stoker::watch::hosts

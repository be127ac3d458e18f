#include "stoker/watch/hosts/remote_ranks.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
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
// srun's short options that take no value, those whose value may only be attached, and its long
// ones.
constexpr std::string_view kSrunLetters = "EhHlOQsuvVXZ";
constexpr std::string_view kSrunOptionalLetters = "IkK";
constexpr std::string_view kSrunFlags =
    "compress contiguous disable-status exact exclusive external-launcher hold immediate "
    "kill-on-bad-exit label nice no-allocate no-kill oom-kill-step overcommit overlap "
    "oversubscribe "
    "preserve-env propagate pty quiet quit-on-interrupt reboot resv-ports send-libs spread-job "
    "stepmgr test-only unbuffered use-min-nodes verbose wait-for-children x11";
constexpr std::string_view kSrunOptions =
    "account acctg-freq bb bbf bcast-exclude begin chdir cluster-constraint clusters comment "
    "constraint container container-id core-spec cores-per-socket cpu-bind cpu-freq cpus-per-gpu "
    "cpus-per-task deadline delay-boot dependency distribution epilog error exclude export extra "
    "extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres "
    "gres-flags het-group hint input job-name jobid licenses mail-type mail-user mcs-label mem "
    "mem-bind mem-per-cpu mem-per-gpu mincpus mpi msg-timeout network nodefile nodelist nodes "
    "ntasks "
    "ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output partition "
    "power prefer priority profile prolog qos relative reservation segment signal slurmd-debug "
    "sockets-per-node switches task-epilog task-prolog thread-spec threads threads-per-core time "
    "time-min tmp tres-bind tres-per-task uid wait wckey";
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

// Past mpirun's options, if all of them are known.
std::optional<size_t> skip_mpirun_options(std::span<const std::string> words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view name = option_name(words[i]);
    if (name.empty()) return i;
    if (words[i].find('=') != std::string::npos) continue;
    if (is_in(kMpirunOptions, name)) {
      i += 1;
    } else if (is_in(kMpirunPairs, name)) {
      i += 2;
    } else if (!is_in(kMpirunFlags, name)) {
      return std::nullopt;
    }
  }
  return std::nullopt;
}

bool is_a_program(const std::string& word) {
  std::vector<std::string> paths{word};
  const std::string folders = own_variable("PATH");
  for (const std::string_view folder : split_at_any(folders, ":"))
    paths.push_back(fmt::format("{}/{}", folder, word));
  return runs_python(word) || std::ranges::any_of(paths, [](const std::string& path) {
           std::error_code ignored;
           return access(path.c_str(), X_OK) == 0 &&
                  std::filesystem::is_regular_file(path, ignored);
         });
}

// Past srun's options. One of a plugin, or an abbreviated one, takes the next word as its value
// unless that is an option or a program.
std::optional<size_t> skip_srun_options(std::span<const std::string> words) {
  bool has_guessed = false;
  size_t i = 0;
  for (; i + 1 < words.size() && words[i].starts_with('-'); ++i) {
    const std::string& word = words[i];
    if (word == "--") return i + 1;
    if (!word.starts_with("--")) {
      const size_t valued = word.find_first_not_of(kSrunLetters, 1);
      i += valued + 1 == word.size() &&
                   kSrunOptionalLetters.find(word.back()) == std::string_view::npos
               ? 1
               : 0;
    } else if (word.find('=') == std::string::npos && !is_in(kSrunFlags, option_name(word))) {
      const bool is_known = is_in(kSrunOptions, option_name(word));
      const bool has_value =
          is_known || (!words[i + 1].starts_with('-') && !is_a_program(words[i + 1]));
      has_guessed = has_guessed || (has_value && !is_known);
      i += has_value ? 1 : 0;
    }
  }
  const bool is_sure =
      i < words.size() && !words[i].starts_with('-') && (!has_guessed || is_a_program(words[i]));
  return is_sure ? std::optional(i) : std::nullopt;
}

std::optional<size_t> find_program(std::span<const std::string> words, bool for_srun) {
  if (has_own_supervisor(words)) return std::nullopt;
  const std::optional<size_t> first =
      for_srun ? skip_srun_options(words) : skip_mpirun_options(words);
  const size_t program = first.value_or(std::ranges::find_if(words, runs_python) - words.begin());
  for (size_t i = 0; i < program; ++i) {
    if (is_in(kUntouchable, option_name(words[i]))) return std::nullopt;
  }
  return program < words.size() ? std::optional(program) : std::nullopt;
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
  // Slurm's daemon starts the tasks, so even those on this host are no descendants of ours.
  if (is_srun(command)) return true;
  if (!is_in("mpirun mpiexec orterun prterun", name.substr(0, name.find('.')))) return false;
  bool names_hosts = false;
  bool is_in_program = false;
  for (size_t i = 1; i < command.size(); ++i) {
    is_in_program = command[i] != ":" && (is_in_program || runs_python(command[i]));
    if (is_in_program) continue;
    const std::string_view option = option_name(command[i]);
    const size_t equals = command[i].find('=');
    const std::string next = i + 1 < command.size() ? command[i + 1] : "";
    const std::string value = equals != std::string::npos ? command[i].substr(equals + 1) : next;
    if (is_in("H host hosts hostfile machinefile default-hostfile f rankfile rf", option)) {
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
  // A launcher also looks for a bare name in the working folder, and a shell does not.
  const std::string script =
      R"(command -v "$1" >/dev/null || [ ! -x "./$1" ] || { s=./$1; shift; set -- "$s" "$@"; }; )" +
      (is_srun(command) ? ""
                        : "[ \"$(uname -n)\" != " + shell_word(here) + R"( ] || exec "$@"; )") +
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

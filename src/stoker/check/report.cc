#include "stoker/check/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "stoker/text/humanize.h"
#include "stoker/text/strings.h"

namespace stoker::check {
namespace {

constexpr size_t kWidth = 100;

using Table = std::vector<std::vector<std::string>>;

std::string aligned(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += fmt::format("  {:{}}", row[i], i + 1 < row.size() ? widths[i] : 0);
    }
    text += '\n';
  }
  return text;
}

// A command in backquotes stays on one line, to be copied.
std::string wrapped(std::string_view paragraph) {
  std::string text;
  std::string line = " ";
  std::string piece;
  for (const std::string_view word : split_at_any(paragraph, " ")) {
    piece += fmt::format(" {}", word);
    if (std::ranges::count(piece, '`') % 2 == 1) continue;
    if (line.size() > 1 && line.size() + piece.size() > kWidth) {
      text += std::exchange(line, " ") + '\n';
    }
    line += std::exchange(piece, {});
  }
  return text + line + piece + '\n';
}

std::string describe_hosts(const Measurements& measurements, const Topology& topology) {
  Table rows = {{"host", "address", "interface", "MTU", "Stoker", "Python", "torch", "MPI"}};
  for (size_t place = 0; place < measurements.hosts.size(); ++place) {
    const HostMeasurement& host = measurements.hosts[place];
    auto& row = rows.emplace_back(std::vector{host.entry.name});
    if (!host.answered()) {
      row.emplace_back("not tested");
      continue;
    }
    const Interface* own = topology.chosen(place);
    row.push_back(own != nullptr ? own->address.text() : "none");
    row.push_back(own != nullptr ? own->name : "");
    row.push_back(own != nullptr ? std::to_string(own->mtu) : "");
    for (const char* key : {"stoker", "python", "torch", "mpi"}) {
      const auto found = host.facts.versions.find(key);
      const bool is_known = found != host.facts.versions.end();
      row.push_back(!is_known ? "?" : found->second.empty() ? "none" : found->second);
    }
  }
  return aligned(rows);
}

struct Label {
  char letter;
  const char* words;
};

Label label_of(Outcome outcome) {
  constexpr Label kLabels[] = {{'?', "not tested"}, {'N', "no route"}, {'W', "wrong host"},
                               {'D', "dropped"},    {'R', "refused"},  {'S', "small only"},
                               {'.', "ok"}};
  return kLabels[static_cast<size_t>(outcome)];
}

std::string matrix_in_words(const Measurements& measurements, const Topology& topology) {
  Table rows = {{"from \\ to"}};
  for (size_t from = 0; from < measurements.hosts.size(); ++from) {
    rows[0].push_back(measurements.hosts[from].entry.name);
    auto& row = rows.emplace_back(std::vector{measurements.hosts[from].entry.name});
    for (size_t to = 0; to < measurements.hosts.size(); ++to) {
      row.emplace_back(from == to ? "-" : label_of(topology.probe(from, to).outcome).words);
    }
  }
  return aligned(rows);
}

std::string matrix_in_letters(const Measurements& measurements, const Topology& topology) {
  Table rows = {{"from \\ to", ""}};
  std::set<Outcome> seen;
  for (size_t from = 0; from < measurements.hosts.size(); ++from) {
    if (from % 10 == 0) rows[0][1] += fmt::format("{:<11}", from + 1);
    std::string cells;
    for (size_t to = 0; to < measurements.hosts.size(); ++to) {
      const Outcome outcome = topology.probe(from, to).outcome;
      if (to > 0 && to % 10 == 0) cells += ' ';
      cells += from == to ? '-' : label_of(outcome).letter;
      if (from != to) seen.insert(outcome);
    }
    rows.push_back({fmt::format("{:>3} {}", from + 1, measurements.hosts[from].entry.name), cells});
  }
  rows[0][1].erase(rows[0][1].find_last_not_of(' ') + 1);
  std::vector<std::string> legend;
  legend.reserve(seen.size());
  for (const Outcome outcome : seen) {
    legend.push_back(fmt::format("{} {}", label_of(outcome).letter, label_of(outcome).words));
  }
  return fmt::format("{}  ({})\n", aligned(rows), joined(legend, ", "));
}

std::string describe_settings(const Measurements& measurements, const Settings& settings, bool ok) {
  Table rows = {{"Open MPI", settings.open_mpi}};
  for (const Settings::Group& group : settings.groups) {
    std::vector<std::string> names;
    names.reserve(group.hosts.size());
    for (const size_t host : group.hosts) names.push_back(measurements.hosts[host].entry.name);
    const std::string where = settings.groups.size() > 1 ? "  # on " + joined(names, ", ") : "";
    rows.push_back({"gloo", group.gloo + where});
    rows.push_back({"NCCL", group.nccl + where});
  }
  rows.push_back({"torch", "MASTER_ADDR=" + settings.master_address});
  return fmt::format(
      "\nSettings\n{}\n{} this on {} only. It starts the ranks on all hosts; typed on each, it "
      "starts separate jobs.\n  {}\n",
      aligned(rows), ok ? "Type" : "Then type", measurements.hosts[settings.mpirun_host].entry.name,
      settings.mpirun);
}

}  // namespace

std::string report_for_people(const Measurements& measurements, const Diagnosis& diagnosis) {
  const Topology topology(measurements);
  const size_t count = measurements.hosts.size();
  std::string text = "Hosts\n" + describe_hosts(measurements, topology);
  if (count > 1) {
    std::string matrix = matrix_in_words(measurements, topology);
    const bool fits = std::ranges::all_of(
        split_at_any(matrix, "\n"), [](std::string_view line) { return line.size() <= kWidth; });
    text += "\nPairs\n" + (fits ? matrix : matrix_in_letters(measurements, topology));
  }
  for (const Problem& problem : diagnosis.problems) {
    text += fmt::format("\nProblem: {} ({})\n{}{}", name_of(problem.kind), listed(problem.hosts),
                        wrapped(problem.message), wrapped("Fix: " + problem.fix));
  }
  if (diagnosis.ok()) {
    text += count == 1 ? "\nNo problem found, but one host has no pair to test.\n"
                       : fmt::format(
                             "\nNo problem found: all {} pairs pass a small and a large "
                             "message.\n",
                             count * (count - 1));
  }
  for (const std::string& note : diagnosis.notes) text += "\nNote\n" + wrapped(note);
  if (diagnosis.settings) {
    text += describe_settings(measurements, *diagnosis.settings, diagnosis.ok());
  }
  return text;
}

}  // namespace stoker::check

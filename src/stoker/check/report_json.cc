#include "stoker/text/report_json.h"
#include "stoker/check/report.h"

namespace stoker::check {
namespace {

const char* outcome_name(Outcome outcome) {
  constexpr const char* kNames[] = {"untested", "no_route",   "wrong_host", "dropped",
                                    "rejected", "small_only", "ok"};
  return kNames[static_cast<size_t>(outcome)];
}

ReportJson describe_host(const HostMeasurement& host, const Interface* chosen) {
  constexpr const char* kContacts[] = {"no_login", "no_stoker", "other_stoker", "lost", "ok"};
  ReportJson json = {
      {"name", host.entry.name},
      {"slots", host.entry.slots},
      {"contact", kContacts[static_cast<size_t>(host.contact)]},
      {"hostname", host.answered() ? ReportJson(host.facts.hostname) : ReportJson()},
      {"address", chosen != nullptr ? ReportJson(chosen->address.text()) : ReportJson()},
      {"interface", chosen != nullptr ? ReportJson(chosen->name) : ReportJson()},
      {"mtu", chosen != nullptr ? ReportJson(chosen->mtu) : ReportJson()},
      {"versions", ReportJson::object()}};
  for (const auto& [key, version] : host.facts.versions) {
    json["versions"][key] = text_or_null(version);
  }
  return json;
}

ReportJson describe_settings(const Measurements& measurements, const Settings& settings) {
  ReportJson json = {{"open_mpi", settings.open_mpi},
                     {"gloo", ReportJson::object()},
                     {"nccl", ReportJson::object()},
                     {"master_addr", settings.master_address},
                     {"mpirun", settings.mpirun},
                     {"mpirun_host", measurements.hosts[settings.mpirun_host].entry.name}};
  for (const Settings::Group& group : settings.groups) {
    for (const size_t host : group.hosts) {
      json["gloo"][measurements.hosts[host].entry.name] = group.gloo;
      json["nccl"][measurements.hosts[host].entry.name] = group.nccl;
    }
  }
  return json;
}

}  // namespace

std::string report_as_json(const Measurements& measurements, const Diagnosis& diagnosis) {
  const Topology topology(measurements);
  const std::vector<HostMeasurement>& hosts = measurements.hosts;
  ReportJson json = {{"version", 1},
                     {"ok", diagnosis.ok()},
                     {"problems", ReportJson::array()},
                     {"notes", diagnosis.notes},
                     {"hosts", ReportJson::array()},
                     {"pairs", ReportJson::array()},
                     {"settings", nullptr}};
  for (const Problem& problem : diagnosis.problems) {
    json["problems"].push_back({{"kind", name_of(problem.kind)},
                                {"hosts", problem.hosts},
                                {"message", problem.message},
                                {"fix", problem.fix}});
  }
  for (size_t from = 0; from < hosts.size(); ++from) {
    json["hosts"].push_back(describe_host(hosts[from], topology.chosen(from)));
    for (size_t to = 0; to < hosts.size(); ++to) {
      if (from == to) continue;
      json["pairs"].push_back({{"from", hosts[from].entry.name},
                               {"to", hosts[to].entry.name},
                               {"result", outcome_name(topology.probe(from, to).outcome)}});
    }
  }
  if (diagnosis.settings) json["settings"] = describe_settings(measurements, *diagnosis.settings);
  return dump_report(json);
}

}  // namespace stoker::check

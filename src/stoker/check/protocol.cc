#include "stoker/check/protocol.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker::check {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMark = "stoker-check:";
constexpr size_t kLongestLine = size_t{4} << 20;

std::string marked(const Json& json) {
  return std::string(kMark) + json.dump(-1, ' ', true) + '\n';
}

template <class Read>
auto read_marked(std::string_view line, Read read) -> std::optional<decltype(read(Json()))> {
  const size_t mark = line.find(kMark);
  if (mark == std::string_view::npos) return std::nullopt;
  try {
    return read(Json::parse(line.substr(mark + kMark.size())));
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const DataError&) {
    return std::nullopt;
  }
}

std::string text_of(const Json& json) { return printable(json.get_ref<const std::string&>()); }

// A JSON string holds only UTF-8, so any other path goes as a list of its bytes.
Json json_of_path(const std::string& path) {
  return is_utf8(path) ? Json(path) : Json(std::vector<uint8_t>(path.begin(), path.end()));
}

std::string path_of(const Json& json) {
  if (!json.is_array()) return json.get<std::string>();
  const auto bytes = json.get<std::vector<uint8_t>>();
  return {bytes.begin(), bytes.end()};
}

int number_of(const Json& json, int most) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() > static_cast<uint64_t>(most)) {
    throw DataError("out of range");
  }
  return json.get<int>();
}

IpAddress address_of(const Json& json) {
  const std::optional<IpAddress> address = IpAddress::parse(text_of(json));
  if (!address) throw DataError("not an address");
  return *address;
}

Json json_of(const HostFacts& facts) {
  Json json = {{"hostname", printable(facts.hostname)},
               {"versions", Json::object()},
               {"python", json_of_path(facts.python_path)},
               {"lacks_package", facts.lacks_package},
               {"gloo", printable(facts.gloo_interfaces)},
               {"mpi", printable(facts.mpi_interfaces)},
               {"interfaces", Json::array()},
               {"probes", Json::array()}};
  for (const auto& [name, version] : facts.versions) json["versions"][name] = printable(version);
  for (const Interface& own : facts.interfaces) {
    json["interfaces"].push_back(
        {printable(own.name), own.address.text(), own.prefix_bits, own.mtu, own.is_loopback});
  }
  for (const ProbeResult& probe : facts.probes) {
    json["probes"].push_back({probe.host, probe.address.text(), probe.outcome, probe.working_mtu});
  }
  if (facts.login_address) json["login"] = facts.login_address->text();
  if (facts.name_addresses) {
    json["resolved"] = Json::array();
    for (const IpAddress& address : *facts.name_addresses) {
      json["resolved"].push_back(address.text());
    }
  }
  return json;
}

HostFacts facts_of(const Json& json) {
  HostFacts facts;
  facts.hostname = text_of(json.at("hostname"));
  facts.python_path = path_of(json.at("python"));
  facts.lacks_package = json.value("lacks_package", false);
  facts.gloo_interfaces = text_of(json.at("gloo"));
  facts.mpi_interfaces = text_of(json.at("mpi"));
  for (const auto& [name, version] : json.at("versions").items()) {
    facts.versions[printable(name)] = text_of(version);
  }
  for (const Json& own : json.at("interfaces")) {
    facts.interfaces.push_back({text_of(own.at(0)), address_of(own.at(1)),
                                number_of(own.at(2), 128), number_of(own.at(3), INT32_MAX),
                                own.at(4).get<bool>()});
  }
  for (const Json& probe : json.at("probes")) {
    facts.probes.push_back(
        {static_cast<size_t>(number_of(probe.at(0), INT32_MAX)), address_of(probe.at(1)),
         static_cast<Outcome>(number_of(probe.at(2), static_cast<int>(Outcome::kOk))),
         number_of(probe.at(3), INT32_MAX)});
  }
  if (json.contains("login")) facts.login_address = address_of(json["login"]);
  if (json.contains("resolved")) {
    facts.name_addresses.emplace();
    for (const Json& each : json["resolved"]) facts.name_addresses->push_back(address_of(each));
  }
  return facts;
}

}  // namespace

std::string to_line(const Order& order) {
  Json json = {{"step", order.step},
               {"seconds", order.seconds},
               {"python", json_of_path(order.python)},
               {"fallback", order.may_fall_back},
               {"ticket", order.ticket},
               {"loopback", order.on_loopback},
               {"targets", Json::array()}};
  for (const Target& target : order.targets) {
    json["targets"].push_back({target.host, target.address.text(), target.port, target.ticket});
  }
  return marked(json);
}

std::optional<Order> read_order(std::string_view line) {
  return read_marked(line, [](const Json& json) {
    Order order{
        static_cast<Order::Step>(number_of(json.at("step"), static_cast<int>(Order::Step::kProbe))),
        std::clamp(json.at("seconds").get<double>(), 0.0, 3600.0),
        path_of(json.at("python")),
        json.at("fallback").get<bool>(),
        text_of(json.at("ticket")),
        json.at("loopback").get<bool>()};
    for (const Json& target : json.at("targets")) {
      order.targets.push_back(
          {static_cast<size_t>(number_of(target.at(0), INT32_MAX)), address_of(target.at(1)),
           static_cast<uint16_t>(number_of(target.at(2), UINT16_MAX)), text_of(target.at(3))});
    }
    return order;
  });
}

std::string to_line(const AgentState& state) {
  return marked({{"protocol", state.protocol},
                 {"stoker", printable(state.facts.versions.at("stoker"))},
                 {"facts", json_of(state.facts)},
                 {"has_versions", state.has_versions},
                 {"port", state.port},
                 {"has_probed", state.has_probed}});
}

std::optional<AgentState> read_state(std::string_view line) {
  return read_marked(line, [](const Json& json) {
    AgentState state;
    state.protocol = number_of(json.at("protocol"), INT32_MAX);
    if (state.protocol == kProtocol) {
      state.facts = facts_of(json.at("facts"));
      state.has_versions = json.at("has_versions").get<bool>();
      state.port = static_cast<uint16_t>(number_of(json.at("port"), UINT16_MAX));
      state.has_probed = json.at("has_probed").get<bool>();
    }
    state.facts.versions["stoker"] = text_of(json.at("stoker"));
    return state;
  });
}

std::vector<std::string> LineReader::read() {
  std::vector<std::string> lines;
  pollfd event = interest();
  if (at_end() || poll(&event, 1, 0) <= 0) return lines;
  char piece[65536];
  const ssize_t count = ::read(descriptor_, piece, sizeof piece);
  if (count < 0 && (errno == EINTR || errno == EAGAIN)) return lines;
  for (ssize_t i = 0; i < count; ++i) {
    if (piece[i] == '\n') {
      lines.push_back(std::exchange(pending_, {}));
    } else if (piece[i] != '\r') {
      pending_ += piece[i];
    }
  }
  if (pending_.size() > kLongestLine) pending_.clear();
  if (count <= 0) {
    descriptor_ = -1;
    if (!pending_.empty()) lines.push_back(std::exchange(pending_, {}));
  }
  return lines;
}

}  // namespace stoker::check

#include "stoker/dataset/pack/pack_manifest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "stoker/base/hash.h"
#include "stoker/base/version.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kVersion = 1;

// The text ends with the checksum of all that precedes the checksum's digits, and then with this.
constexpr std::string_view kEnding = "\"\n}\n";
constexpr size_t kDigits = 16;

std::string hex(uint64_t number) { return fmt::format("{:016x}", number); }

std::string sealed(std::string_view text) {
  const std::string_view body = text.substr(0, text.size() - kDigits - kEnding.size());
  return fmt::format("{}{}{}", body, hex(hash64(as_bytes(body))), kEnding);
}

// JSON has no way to hold text that is not UTF-8.
Json encode_class(const std::string& name) {
  if (is_utf8(name)) return name;
  return {{"hex", fmt::format("{:02x}", fmt::join(as_bytes(name), ""))}};
}

Json encode_file(std::string_view name, const FileRecord& record) {
  return {{"name", std::string(name)}, {"size", record.size}, {"xxh3", hex(record.checksum)}};
}

// Reads fields of any JSON value, and throws where one is missing or has the wrong type.
class Fields {
 public:
  explicit Fields(const std::string& path) : path_(path) {}

  uint64_t number(const Json& object, const char* key, uint64_t least, uint64_t most) const {
    const auto value = get(object, key, Json::value_t::number_unsigned).get<uint64_t>();
    if (value < least || value > most) reject(key);
    return value;
  }

  uint64_t count(const Json& object, const char* key) const {
    return number(object, key, 1, UINT64_MAX);
  }

  int small_number(const Json& object, const char* key) const {
    return static_cast<int>(number(object, key, 0, INT32_MAX));
  }

  bool flag(const Json& object, const char* key) const {
    return get(object, key, Json::value_t::boolean).get<bool>();
  }

  const std::string& text(const Json& object, const char* key) const {
    return get(object, key, Json::value_t::string).get_ref<const std::string&>();
  }

  uint64_t hash(const Json& object, const char* key) const {
    const std::string& digits = text(object, key);
    const std::optional<uint64_t> number = integer_in<uint64_t>(digits, 16);
    if (!number || digits.size() != kDigits) reject(key);
    return *number;
  }

  FileRecord file(const Json& object, std::string_view name) const {
    if (text(object, "name") != name) reject("name");
    return {count(object, "size"), hash(object, "xxh3")};
  }

  std::string class_name(const Json& value) const {
    if (value.is_string()) return value.get<std::string>();
    const std::string_view digits = text(value, "hex");
    std::string name;
    for (size_t i = 0; i < digits.size(); i += 2) {
      const std::optional<uint64_t> byte = integer_in<uint64_t>(digits.substr(i, 2), 16);
      if (!byte || digits.size() % 2 != 0) reject("hex");
      name += static_cast<char>(*byte);
    }
    return name;
  }

  const Json& get(const Json& object, const char* key, Json::value_t type) const {
    const auto found = object.find(key);
    if (found == object.end() || found->type() != type) reject(key);
    return *found;
  }

  [[noreturn]] void reject(const char* key) const {
    throw damaged_pack(path_, fmt::format("a field \"{}\" is missing or invalid", key));
  }

 private:
  const std::string& path_;
};

}  // namespace

std::string encode_manifest(const PackManifest& manifest) {
  Json classes = Json::array();
  for (const std::string& name : manifest.classes) classes.push_back(encode_class(name));
  Json shards = Json::array();
  for (size_t i = 0; i < manifest.shards.size(); ++i) {
    shards.push_back(encode_file(shard_name(i), manifest.shards[i]));
  }
  const Json json = {{"format", std::string(kPackFormat)},
                     {"version", kVersion},
                     {"samples", manifest.samples},
                     {"shard_samples", manifest.shard_samples},
                     {"identity", hex(manifest.identity)},
                     {"classes", classes},
                     {"options",
                      {{"keep_original", manifest.encoding.keep_original},
                       {"short_side", manifest.encoding.short_side},
                       {"quality", manifest.encoding.quality}}},
                     {"lossy", manifest.shrunk_to > 0},
                     {"shrunk_to", manifest.shrunk_to},
                     {"bad_samples", manifest.bad_samples},
                     {"index", encode_file(kIndexName, manifest.index)},
                     {"shards", shards},
                     {"xxh3", hex(0)}};  // keys are sorted, so this one stays last
  return sealed(json.dump(2) + '\n');
}

PackManifest parse_manifest(std::string_view text, const std::string& path) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) throw damaged_pack(path, "it is not valid JSON");
  const Fields fields(path);
  if (const auto format = json.find("format");
      format == json.end() || *format != std::string(kPackFormat)) {
    throw DataError(fmt::format(
        "{} is not the manifest of a pack: its \"format\" is not \"{}\". Make a pack with `stoker "
        "pack`.",
        printable(path), kPackFormat));
  }
  if (const uint64_t format_version = fields.count(json, "version"); format_version > kVersion) {
    throw DataError(fmt::format(
        "{} has pack format {}, but Stoker {} reads formats up to {}. Upgrade Stoker, or make the "
        "pack anew with this version.",
        printable(path), format_version, version(), kVersion));
  }
  if (text.size() < kDigits + kEnding.size() || sealed(text) != text) {
    throw damaged_pack(path, "its checksum is wrong (was it edited?)");
  }

  PackManifest manifest;
  manifest.samples = fields.count(json, "samples");
  manifest.shard_samples = fields.count(json, "shard_samples");
  manifest.identity = fields.hash(json, "identity");
  for (const Json& name : fields.get(json, "classes", Json::value_t::array)) {
    manifest.classes.push_back(fields.class_name(name));
  }
  const Json& options = fields.get(json, "options", Json::value_t::object);
  manifest.encoding = {fields.flag(options, "keep_original"),
                       fields.small_number(options, "short_side"),
                       fields.small_number(options, "quality")};
  manifest.shrunk_to = fields.small_number(json, "shrunk_to");
  if (fields.flag(json, "lossy") != (manifest.shrunk_to > 0)) fields.reject("lossy");
  manifest.bad_samples = fields.number(json, "bad_samples", 0, manifest.samples);
  manifest.index = fields.file(fields.get(json, "index", Json::value_t::object), kIndexName);
  for (const Json& shard : fields.get(json, "shards", Json::value_t::array)) {
    manifest.shards.push_back(fields.file(shard, shard_name(manifest.shards.size())));
  }
  const uint64_t needed = (manifest.samples - 1) / manifest.shard_samples + 1;
  if (manifest.shards.size() != needed) {
    throw damaged_pack(path, fmt::format("it lists {} shards where its samples need {}",
                                         manifest.shards.size(), needed));
  }
  return manifest;
}

PackManifest read_manifest(ReadOnlyFileSystem& files, const std::string& path) {
  Bytes text;
  read_file(files, path, kMaxManifestBytes, text);
  return parse_manifest(as_text(text.view()), path);
}

}  // namespace stoker

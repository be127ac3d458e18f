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

constexpr uint64_t kVersion = 2;

// The text ends with the checksum of all that precedes the checksum's digits, and then with this.
constexpr std::string_view kEnding = "\"\n}\n";
constexpr size_t kDigits = 16;

std::string hex(uint64_t number) { return fmt::format("{:016x}", number); }

std::string sealed(std::string_view text) {
  const std::string_view body = text.substr(0, text.size() - kDigits - kEnding.size());
  return fmt::format("{}{}{}", body, hex(hash64(as_bytes(body))), kEnding);
}

// JSON has no way to hold text that is not UTF-8.
Json encode_name(const std::string& name) {
  if (is_utf8(name)) return name;
  return {{"hex", fmt::format("{:02x}", fmt::join(as_bytes(name), ""))}};
}

Json encode_names(const std::vector<std::string>& names) {
  Json array = Json::array();
  for (const std::string& name : names) array.push_back(encode_name(name));
  return array;
}

Json encode_fields(const Fields& fields) {
  Json array = Json::array();
  for (const FieldInfo& field : fields) {
    array.push_back({{"name", encode_name(field.spelling)},
                     {"type", std::string(name_of(field.type))},
                     {"column", field.is_column},
                     {"mode", encode_name(field.mode)},
                     {"classes", encode_names(field.classes)}});
  }
  return array;
}

Json encode_file(std::string_view name, const FileRecord& record) {
  return {{"name", std::string(name)}, {"size", record.size}, {"xxh3", hex(record.checksum)}};
}

// Reads fields of any JSON value, and throws where one is missing or has the wrong type.
class JsonFields {
 public:
  explicit JsonFields(const std::string& path) : path_(path) {}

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

  std::string name_in(const Json& value) const {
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

  std::string name(const Json& object, const char* key) const {
    if (!object.contains(key)) reject(key);
    return name_in(object[key]);
  }

  std::vector<std::string> classes(const Json& object) const {
    std::vector<std::string> names;
    for (const Json& one : get(object, "classes", Json::value_t::array)) {
      names.push_back(name_in(one));
    }
    return names;
  }

  FieldInfo field(const Json& object) const {
    for (int number = 0; number < kFieldTypes; ++number) {
      const auto type = static_cast<FieldType>(number);
      if (text(object, "type") != name_of(type)) continue;
      return {name(object, "name"), type, flag(object, "column"), classes(object),
              name(object, "mode")};
    }
    reject("type");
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
  Json shards = Json::array();
  for (size_t i = 0; i < manifest.shards.size(); ++i) {
    shards.push_back(encode_file(shard_name(i), manifest.shards[i]));
  }
  Json json = {{"format", std::string(kPackFormat)},
               {"version", manifest.fields.empty() ? 1 : kVersion},
               {"samples", manifest.samples},
               {"shard_samples", manifest.shard_samples},
               {"identity", hex(manifest.identity)},
               {"classes", encode_names(manifest.classes)},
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
  if (!manifest.fields.empty()) {
    json["fields"] = encode_fields(manifest.fields);
    json["members"] = manifest.members;
    json["image_field"] = encode_name(manifest.image_field);
    json["label_field"] = encode_name(manifest.label_field);
    json["label_table"] = manifest.has_label_table;
  }
  return sealed(json.dump(2) + '\n');
}

PackManifest parse_manifest(std::string_view text, const std::string& path) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) throw damaged_pack(path, "it is not valid JSON");
  const JsonFields fields(path);
  if (const auto format = json.find("format");
      format == json.end() || *format != std::string(kPackFormat)) {
    throw DataError(fmt::format(
        "{} is not the manifest of a pack: its \"format\" is not \"{}\". Make a pack with `stoker "
        "pack`.",
        printable(path), kPackFormat));
  }
  const uint64_t format_version = fields.count(json, "version");
  if (format_version > kVersion) {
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
  manifest.classes = fields.classes(json);
  if (format_version > 1) {
    for (const Json& field : fields.get(json, "fields", Json::value_t::array)) {
      manifest.fields.push_back(fields.field(field));
    }
    if (manifest.fields.empty()) fields.reject("fields");
    manifest.members = fields.number(json, "members", manifest.samples, UINT32_MAX);
    manifest.image_field = fields.name(json, "image_field");
    manifest.label_field = fields.name(json, "label_field");
    manifest.has_label_table = fields.flag(json, "label_table");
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

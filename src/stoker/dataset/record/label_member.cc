#include "stoker/dataset/record/label_member.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/storage/byte_count.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kNumpyMagic = "\x93NUMPY";
// The largest member that is parsed for numbers.
constexpr uint64_t kMaxLabelBytes = uint64_t{16} << 20;

// NumPy's letter for a type is the first of its name: "float32" is "f4".
std::string numpy_code(DType dtype) {
  return fmt::format("{}{}", name_of(dtype)[0], size_of(dtype));
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kMostShown = 40;
  return fmt::format("\"{}{}\"", printable(text.substr(0, kMostShown)),
                     text.size() > kMostShown ? "..." : "");
}

// What lies between `open` and `close` after `key` in NumPy's description.
std::string_view described(std::string_view description, std::string_view key, char open,
                           char close) {
  const size_t at = description.find(key);
  const size_t start = at == std::string_view::npos ? std::string_view::npos
                                                    : description.find(open, at + key.size());
  const size_t end =
      start == std::string_view::npos ? std::string_view::npos : description.find(close, start + 1);
  if (end == std::string_view::npos) throw DataError("has a damaged NumPy header");
  return description.substr(start + 1, end - start - 1);
}

struct NumpyHeader {
  size_t start;            // of the values
  std::string_view type;   // as in "<f4", or empty for records
  std::string_view sizes;  // as in "3, 4"
};

NumpyHeader numpy_header(ByteView content) {
  if (!as_text(content).starts_with(kNumpyMagic)) throw DataError("is not in NumPy's format");
  if (content.size() < 12) throw DataError("has a damaged NumPy header");
  const bool is_short = content[6] == 1;
  const size_t start = is_short ? size_t{10} + load<uint16_t>(&content[8])
                                : size_t{12} + load<uint32_t>(&content[8]);
  const std::string_view description = as_text(content).substr(0, start);
  const bool has_records = description.find("'descr': [") != std::string_view::npos;
  return {start, has_records ? "" : described(description, "'descr'", '\'', '\''),
          described(description, "'shape'", '(', ')')};
}

// Each value has at least as many bytes as the number in its type says.
void check_numpy(ByteView content) {
  const auto [start, type, sizes] = numpy_header(content);
  double bytes = integer_in<uint32_t>(type.substr(std::min<size_t>(2, type.size()))).value_or(0);
  for (const std::string_view size : split_at_any(sizes, ", ")) {
    bytes *= static_cast<double>(integer_in<uint64_t>(size).value_or(1));
  }
  if (static_cast<double>(start) + bytes > static_cast<double>(content.size())) {
    throw DataError("is cut short: it is smaller than its NumPy header states");
  }
}

// Nothing for an array that is sound, but no number or vector of a type that labels have.
std::optional<Labels> parse_numpy(ByteView content) {
  const auto [start, type, sizes] = numpy_header(content);
  std::vector<int64_t> shape;
  if (!sizes.empty()) {
    const auto length = integer_in<int32_t>(sizes.substr(0, sizes.size() - 1));
    if (!sizes.ends_with(',') || length.value_or(0) < 1) return std::nullopt;
    shape.push_back(length.value_or(0));
  }
  for (const DType dtype : {DType::kBool, DType::kUint8, DType::kInt8, DType::kInt16, DType::kInt32,
                            DType::kInt64, DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    if (type.find_first_of("<|") != 0 || type.substr(1) != numpy_code(dtype)) continue;
    if (start + size_of(dtype) * (shape.empty() ? 1 : shape[0]) != content.size()) {
      throw DataError("does not have the size that its NumPy header states");
    }
    return Labels(dtype, std::move(shape), Bytes(content.subspan(start)));
  }
  return std::nullopt;
}

// The text without the UTF-8 byte-order mark and the white space that editors add around it.
std::string_view plain_text(std::string_view text) {
  if (!is_utf8(text) || text.substr(0, 2).find('\0') != std::string_view::npos) {
    throw DataError(fmt::format("holds {}, which is not UTF-8 text (UTF-16?): save it as UTF-8",
                                in_quotes(text)));
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// JSON has no "007" and no "+7", and its parser would take a zero byte for the end.
Json parse_value(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return Json::value_t::discarded;
  const auto integer = integer_in<int64_t>(text.substr(text.starts_with('+') ? 1 : 0));
  return integer ? Json(*integer) : Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

// Python's json module writes NaN and Infinity, which are not JSON.
std::string with_nulls_for_nans(std::string_view text) {
  std::string result;
  for (bool in_string = false; !text.empty();) {
    size_t length = 0;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!in_string && text.starts_with(word)) length = word.size();
    }
    if (length > 0) {
      result += "null";
    } else {
      length = text[0] == '\\' ? std::min<size_t>(2, text.size()) : 1;
      in_string = in_string != (text[0] == '"');
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

// Python also escapes half of a surrogate pair, as web pages that were cut have it.
std::string without_surrogates(std::string text) {
  for (size_t i = 0; i + 3 < text.size(); ++i) {
    if (text[i] != '\\') continue;
    ++i;
    if (text[i] == 'u' && (text[i + 1] == 'd' || text[i + 1] == 'D')) text[i + 1] = 'f';
  }
  return text;
}

// Takes all that Python's json module does.
Json parse_as_python_does(std::string_view text) {
  Json value = parse_value(text);
  return value.is_discarded() ? parse_value(without_surrogates(with_nulls_for_nans(text))) : value;
}

Json value_at(std::string_view text, std::string_view key) {
  Json object = parse_as_python_does(text);
  if (!object.is_object()) {
    throw DataError(fmt::format("is not a valid JSON object: it holds {}", in_quotes(text)));
  }
  const auto found = object.find(std::string(key));
  if (found != object.end()) {
    // A table's columns often arrive as text.
    Json number = found->is_string() ? parse_value(found->get<std::string>()) : Json();
    return std::move(number.is_number() ? number : *found);
  }
  std::string keys;
  for (const auto& item : object.items()) {
    if (keys.size() < 200) keys += (keys.empty() ? "" : ", ") + in_quotes(item.key());
  }
  throw DataError(fmt::format("has no key {}, only {{{}}}", in_quotes(key), keys));
}

// Nothing unless it is a number, or an array of numbers.
std::optional<Labels> label_of(const Json& value, bool is_class) {
  const size_t count = value.is_array() ? value.size() : 1;
  if (count == 0 || (is_class && value.is_array())) return std::nullopt;
  Bytes integers(count * sizeof(int64_t));
  Bytes reals(count * sizeof(double));
  bool is_real = false;
  for (size_t i = 0; i < count; ++i) {
    const Json& item = value.is_array() ? value[i] : value;
    if (!item.is_number() && (is_class || !item.is_boolean())) return std::nullopt;
    const double real = item.is_boolean() ? (item.get<bool>() ? 1 : 0) : item.get<double>();
    const bool is_whole = std::abs(real) < 0x1p63 && real == std::floor(real);
    // pandas writes the classes of a column with gaps as 3.0.
    is_real = is_real || !is_whole || (item.is_number_float() && !is_class);
    store(reals.data() + i * sizeof real, real);
    if (is_real) continue;
    store(integers.data() + i * sizeof(int64_t),
          item.is_number_integer() ? item.get<int64_t>() : static_cast<int64_t>(real));
  }
  if (is_class && is_real) return std::nullopt;
  std::vector<int64_t> shape;
  if (value.is_array()) shape.push_back(static_cast<int64_t>(count));
  return Labels(is_real ? DType::kFloat64 : DType::kInt64, std::move(shape),
                std::move(is_real ? reals : integers));
}

// Throws a DataError with the problem of a label that is kBad.
ParsedLabel parse_sound_label(ByteView content, const FieldInfo& field, std::string_view json_key) {
  using Kind = ParsedLabel::Kind;
  const auto of_numbers = [](std::optional<Labels> numbers) {
    return ParsedLabel{numbers ? Kind::kNumbers : Kind::kOther, std::move(numbers)};
  };
  const bool is_whole = json_key.empty();
  if (is_whole && as_text(content).starts_with(kNumpyMagic))
    return of_numbers(parse_numpy(content));
  if (is_whole && field.type == FieldType::kArray && !is_utf8(as_text(content))) {
    throw DataError("is not in NumPy's format");
  }
  if (is_whole && field.type == FieldType::kBytes && !is_utf8(as_text(content)) &&
      !as_text(content).starts_with("\xff\xfe") && !as_text(content).starts_with("\xfe\xff")) {
    return {Kind::kText, {}, "holds bytes that are neither a number nor text"};
  }
  const bool is_class = is_whole && field.name() == "cls" && !field.is_column;
  const bool is_json = !is_whole || field.type == FieldType::kJson;
  const std::string_view text = plain_text(as_text(content));
  const Json value = text.empty() ? Json()
                     : is_whole   ? parse_value(text)
                                  : value_at(text, json_key);
  if (std::optional<Labels> label = label_of(value, is_class)) return of_numbers(std::move(label));

  ParsedLabel parsed = {Kind::kText};
  if (text.empty()) {
    parsed = {is_json ? Kind::kBad : Kind::kGap, {}, "is empty, where a label should be"};
  } else if (!is_whole) {
    parsed.problem = fmt::format("holds {} under {}, which is not a number or an array of numbers",
                                 value.is_string() ? in_quotes(value.get<std::string>())
                                                   : fmt::format("a JSON {}", value.type_name()),
                                 in_quotes(json_key));
  } else {
    parsed.problem = fmt::format("holds {}, which is not {}", in_quotes(text),
                                 is_class ? "a class's number" : "a number or an array of numbers");
  }
  if (is_whole && field.type == FieldType::kInteger) throw DataError(parsed.problem);
  if (!is_json || text.empty() || value.is_string()) return parsed;
  if (value.is_discarded() && parse_as_python_does(text).is_discarded()) {
    throw DataError(fmt::format("is not valid JSON: it holds {}", in_quotes(text)));
  }
  parsed.kind = value.is_null() ? Kind::kGap : Kind::kOther;
  return parsed;
}

}  // namespace

LabelMember label_member(const Labels& labels, uint64_t index) {
  const ByteView row = labels.row(index);
  if (labels.dtype() == DType::kInt64 && labels.shape().empty()) {
    return {"cls", std::to_string(load<int64_t>(row.data()))};
  }

  const std::string description = fmt::format(
      "{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", numpy_code(labels.dtype()),
      labels.shape().empty() ? "" : fmt::format("{},", labels.shape()[0]));
  // Version 1.0, and 118 bytes of description, which put the numbers at byte 128.
  using namespace std::string_literals;
  std::string content = "\x93NUMPY\x01\x00\x76\x00"s + fmt::format("{:117}\n", description);
  content += as_text(row);
  return {"npy", std::move(content)};
}

bool may_hold_numbers(const FieldInfo& field, std::string_view json_key) {
  if (!json_key.empty()) return true;
  if (field.is_column) return field.type == FieldType::kJson;
  return field.type != FieldType::kImage && field.type != FieldType::kArrays;
}

bool keep_their_type(const Labels& numbers, const FieldInfo& field, std::string_view json_key) {
  return json_key.empty() && numbers.shape().empty() &&
         (field.is_column || field.type == FieldType::kInteger);
}

ParsedLabel parse_label(ByteView content, const FieldInfo& field, std::string_view json_key) {
  try {
    return parse_sound_label(content, field, json_key);
  } catch (const DataError& error) {
    // Among captions, one in another encoding is a bad sample, which a loader may replace.
    const bool is_caption = field.type == FieldType::kText && json_key.empty();
    return {is_caption ? ParsedLabel::Kind::kGap : ParsedLabel::Kind::kBad, {}, error.what()};
  }
}

ParsedLabel read_label(const FieldInfo& field, std::string_view json_key, uint64_t size,
                       const std::function<ByteView()>& content) {
  if (size <= kMaxLabelBytes) return parse_label(content(), field, json_key);
  if (field.type != FieldType::kInteger) return {};
  return {ParsedLabel::Kind::kBad, {}, too_large(size, kMaxLabelBytes)};
}

std::string fault_in_field(ByteView content, FieldType type) {
  const std::string_view text = as_text(content);
  const bool is_json = type == FieldType::kJson || type == FieldType::kValue;
  if (type == FieldType::kArrays && text.rfind("PK\x05\x06") == std::string_view::npos) {
    return "is not a whole .npz file";
  }
  if (type == FieldType::kText && is_utf8(text)) return {};
  try {
    if (type == FieldType::kArray) check_numpy(content);
    if (type != FieldType::kText && type != FieldType::kInteger && !is_json) return {};
    const Json value = parse_as_python_does(plain_text(text));
    if (is_json ? !value.is_discarded() : label_of(value, true).has_value()) return {};
    return fmt::format("is not {}: it holds {}", is_json ? "valid JSON" : "a whole number",
                       in_quotes(text));
  } catch (const DataError& error) {
    return error.what();
  }
}

}  // namespace stoker

#include "stoker/dataset/tar/label_member.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kNumpyMagic = "\x93NUMPY";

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

Labels parse_numpy(ByteView content) {
  if (content.size() < 12) throw DataError("has a damaged NumPy header");
  const bool is_short = content[6] == 1;
  const size_t start = is_short ? size_t{10} + load<uint16_t>(&content[8])
                                : size_t{12} + load<uint32_t>(&content[8]);
  const std::string_view description = as_text(content).substr(0, start);
  const std::string_view type = described(description, "'descr'", '\'', '\'');
  const std::string_view sizes = described(description, "'shape'", '(', ')');

  std::vector<int64_t> shape;
  if (!sizes.empty()) {
    const auto length = integer_in<int32_t>(sizes.substr(0, sizes.size() - 1));
    if (!sizes.ends_with(',') || length.value_or(0) < 1) {
      throw DataError(
          fmt::format("holds an array of shape ({}), but a label is a number or a vector",
                      printable(sizes.substr(0, 40))));
    }
    shape.push_back(length.value_or(0));
  }
  for (const DType dtype : {DType::kBool, DType::kUint8, DType::kInt8, DType::kInt16, DType::kInt32,
                            DType::kInt64, DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    if (type.find_first_of("<|") != 0 || type.substr(1) != numpy_code(dtype)) continue;
    if (start + size_of(dtype) * (shape.empty() ? 1 : shape[0]) != content.size()) {
      throw DataError("does not have the size that its NumPy header states");
    }
    return {dtype, std::move(shape), Bytes(content.subspan(start))};
  }
  throw DataError(
      fmt::format("holds NumPy's type {}, but a label is bool, uint8, a signed integer or a float, "
                  "little-endian",
                  in_quotes(type)));
}

// The text without the UTF-8 byte-order mark and the white space that editors add around it.
std::string_view plain_text(std::string_view text) {
  if (!is_utf8(text) || text.find('\0') != std::string_view::npos) {
    throw DataError(fmt::format("holds {}, which is not UTF-8 text (UTF-16?): save labels as UTF-8",
                                in_quotes(text)));
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// JSON has no "007" and no "+7", and its parser would take a zero byte for the end.
Json parse_value(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return nullptr;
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

Json value_at(std::string_view text, std::string_view key) {
  Json object = parse_value(text);
  if (object.is_discarded()) object = parse_value(with_nulls_for_nans(text));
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

Labels parse_label(ByteView content, std::string_view json_key, bool is_class) {
  if (json_key.empty() && as_text(content).starts_with(kNumpyMagic)) return parse_numpy(content);
  const std::string_view text = plain_text(as_text(content));
  if (text.empty()) throw DataError("is empty, where a label should be");
  const Json value = json_key.empty() ? parse_value(text) : value_at(text, json_key);
  if (std::optional<Labels> label = label_of(value, is_class)) return std::move(*label);

  if (!json_key.empty()) {
    throw DataError(fmt::format("holds {} under {}, which is not a number or an array of numbers",
                                value.is_string() ? in_quotes(value.get<std::string>())
                                                  : fmt::format("a JSON {}", value.type_name()),
                                in_quotes(json_key)));
  }
  if (value.is_object()) {
    throw DataError(
        "holds a JSON object: name the label's key after the field, as in \"json:label\"");
  }
  throw DataError(fmt::format("holds {}, which is not {}", in_quotes(text),
                              is_class ? "a class's number" : "a number or an array of numbers"));
}

}  // namespace stoker

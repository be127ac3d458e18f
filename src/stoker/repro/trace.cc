#include "stoker/repro/trace.h"

#include <fmt/format.h>

#include <fstream>
#include <optional>

#include "stoker/base/error.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker::repro {
namespace {

constexpr size_t kTraceColumns = 11;

bool parse_tensors(std::string_view text, std::vector<TracedTensor>& tensors) {
  for (std::string_view word : split(text, ' ')) {
    const bool is_new = word.ends_with('+');
    word.remove_suffix(is_new ? 1 : 0);
    const std::vector<std::string_view> halves = split(word, '@');
    if (halves.size() != 2) return false;
    const auto value = integer_in<uint64_t>(halves[0], 16);
    const auto storage = integer_in<uint64_t>(halves[1], 16);
    if (!value || !storage) return false;
    tensors.push_back({*value, *storage, is_new});
  }
  return true;
}

// Each column of `line` ends in a tab, the last too.
std::optional<OperatorCall> parse_call(std::string_view line) {
  const std::vector<std::string_view> columns = split(line, '\t');
  if (columns.size() != kTraceColumns) return {};
  const auto source_line = integer_in<uint64_t>(columns[9]);
  if (!source_line) return {};
  OperatorCall call{.name = std::string(columns[0]),
                    .is_backward = columns[2] == "backward",
                    .arguments = std::string(columns[3]),
                    .module = std::string(columns[6]),
                    .module_class = std::string(columns[7]),
                    .file = std::string(columns[8]),
                    .line = *source_line,
                    .source = std::string(columns[10])};
  if (columns[1] == "random") call.kind = OperatorCall::Kind::kRandom;
  if (columns[1] == "uninitialized") call.kind = OperatorCall::Kind::kUninitialized;
  if (columns[1] == "draw") call.kind = OperatorCall::Kind::kDraw;
  if (!parse_tensors(columns[4], call.inputs) || !parse_tensors(columns[5], call.outputs))
    return {};
  return call;
}

}  // namespace

Trace parse_trace(std::istream& text, const std::string& path) {
  const auto damage = [&](size_t number) {
    return DataError(fmt::format(
        "Line {} of {} is no part of an operator trace. Check that the disk is not full, and that "
        "the job's Python has this version of Stoker.",
        number, printable(path)));
  };
  std::string line;
  if (!std::getline(text, line) || line != "stoker-trace 1") throw damage(1);
  Trace trace;
  while (std::getline(text, line)) {
    std::optional<OperatorCall> call = parse_call(line + '\t');
    if (!call) throw damage(trace.size() + 2);
    trace.push_back(std::move(*call));
  }
  return trace;
}

Trace read_trace(const std::string& folder, uint32_t rank) {
  const std::string path = fmt::format("{}/rank-{}.trace", folder, rank);
  std::ifstream file(path, std::ios::binary);
  return file ? parse_trace(file, path) : Trace();
}

}  // namespace stoker::repro

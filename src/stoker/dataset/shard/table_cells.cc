#include "stoker/dataset/shard/table_cells.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "stoker/dataset/store/index_limit.h"
#include "stoker/storage/stamp.h"
#include "stoker/storage/tar_window.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// The digit is the version. It also changes with the way in which the helper encodes values.
constexpr std::string_view kCellsTag = "\x89STKCEL1";
constexpr uint64_t kNullCell = 3;

struct Cell {
  uint64_t place;
  uint64_t offset;
  uint64_t size;
};

FieldInfo column_of(const TableHelper::Message& message) {
  auto names = nlohmann::json::parse(as_text(message.body.view())).get<std::vector<std::string>>();
  FieldInfo column = {names.at(0), static_cast<FieldType>(message.number), true};
  column.mode = names.at(1);
  column.classes.assign(names.begin() + 2, names.end());
  // img2dataset names a column of bytes as it would a tar's member: "jpg".
  if (column.type == FieldType::kBytes && type_of_field(column.spelling) == FieldType::kImage) {
    column.type = FieldType::kImage;
  }
  return column;
}

void add_rows(const TableHelper::Message& message, MemberList& list) {
  const uint64_t rows = message.number;
  const size_t columns = list.field_infos.size();
  ensure(message.body.size() == rows * columns * sizeof(Cell), "rows that lack cells");
  for (uint64_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) {
      const auto cell = load<Cell>(message.body.data() + (column * rows + row) * sizeof(Cell));
      if (cell.place == kNullCell) continue;
      list.listed.push_back(ListedMember::of(static_cast<uint16_t>(column), cell.offset, cell.size,
                                             static_cast<MemberPlace>(cell.place)));
    }
    list.end_row();
  }
}

}  // namespace

bool is_named_as_table(std::string_view path) {
  const std::string extension = lower_case(path.substr(std::min(path.rfind('.'), path.size())));
  return extension == ".parquet" || extension == ".arrow" || extension == ".feather";
}

bool cells_fit(const ReadableFile& cells, const FileStamp& table) {
  std::array<uint8_t, sizeof(uint64_t)> start = {};
  return cells.read(0, start) == start.size() && load<uint64_t>(start.data()) == hash_of(table);
}

ShardScan TableScanner::scan(const ReadableFile& table, const std::string& path,
                             const std::string& cells, const FieldChoice& choice,
                             const std::function<void()>& poll) {
  ShardScan scan;
  MemberList& list = scan.index.members;
  if (std::optional<MemberList> kept = kept_members(cells, table.stamp())) {
    list = std::move(*kept);
  } else {
    // Other processes may be making the same file, with the same content.
    const std::string draft = fmt::format("{}.{:08x}", cells, std::random_device()());
    const std::unique_ptr<WritableFile> file = files_.create(draft);
    try {
      list = write_cells(table, path, *file, poll);
    } catch (const DataError& error) {
      files_.remove(draft);
      scan.problems.emplace_back(error.what());
      return scan;
    } catch (...) {
      files_.remove(draft);
      throw;
    }
    files_.rename(draft, cells);
  }

  const std::unique_ptr<ReadableFile> cells_file = files_.open(cells);
  std::array<TarWindow, 2> windows = {TarWindow(table), TarWindow(*cells_file)};
  const auto label = [&](uint64_t /*row*/, const Member& member) {
    const ListedMember& cell = list.listed[member.number];
    TarWindow& window = windows[cell.place == static_cast<uint64_t>(MemberPlace::kShard) ? 0 : 1];
    return read_label(list.field_infos[member.field], choice.json_key(), cell.size,
                      [&] { return window.view(cell.offset, cell.size); });
  };
  scan.index.samples = choose_samples(
      list, choice, {.place = printable(path), .kind = "table", .label = label, .poll = poll},
      scan.problems);
  return scan;
}

std::optional<MemberList> TableScanner::kept_members(const std::string& cells,
                                                     const FileStamp& table) {
  try {
    const std::unique_ptr<ReadableFile> file = files_.open(cells);
    std::array<uint8_t, sizeof(uint64_t)> end = {};
    RecordReader::require(cells_fit(*file, table) &&
                          file->read(file->size() - end.size(), end) == end.size());
    const auto size = load<uint64_t>(end.data());
    RecordReader::require(size <= std::min(file->size() - end.size(), kMaxIndexBytes));
    Bytes bytes(size);
    bytes.resize(file->read(file->size() - end.size() - size, bytes.span()));
    RecordReader record(bytes.view(), kCellsTag);
    return MemberList::read(record);
  } catch (const Error&) {
    return std::nullopt;
  }
}

MemberList TableScanner::write_cells(const ReadableFile& table, const std::string& path,
                                     WritableFile& cells, const std::function<void()>& poll) {
  std::unique_ptr<TableHelper> helper;
  {
    const std::lock_guard lock(mutex_);
    if (!idle_.empty()) {
      helper = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!helper) helper = std::make_unique<TableHelper>(path, poll);

  const auto append = [&](ByteView bytes) {
    try {
      cells.append(bytes);
    } catch (const IoError& error) {
      throw IoError(error.error_number(),
                    fmt::format("{}\nThat file keeps what cannot be read in place of {}. Name a "
                                "disk with room for it in STOKER_CACHE.",
                                error.what(), printable(path)));
    }
  };
  MemberList list;
  const auto on_message = [&](const TableHelper::Message& message) {
    if (message.kind == TableHelper::Kind::kColumn) list.field_infos.push_back(column_of(message));
    if (message.kind == TableHelper::Kind::kCells) append(message.body.view());
    if (message.kind == TableHelper::Kind::kRows) add_rows(message, list);
    check_index_size(path, list.listed.size() * sizeof(ListedMember));
  };
  append(raw_bytes(hash_of(table.stamp())));
  helper->convert(table, path, sizeof(uint64_t), on_message, poll);
  RecordWriter record(kCellsTag);
  list.write(record);
  const Bytes members = record.finish();
  append(members.view());
  append(raw_bytes(uint64_t{members.size()}));
  cells.finish();

  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(helper));
  return list;
}

}  // namespace stoker

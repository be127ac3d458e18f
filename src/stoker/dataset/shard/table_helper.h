#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "stoker/base/bytes.h"
#include "stoker/os/child.h"
#include "stoker/storage/read_only_file_system.h"

namespace stoker {

// One Python process that reads Parquet and Arrow files with pyarrow. So pyarrow needs no GIL,
// serves the command too, and starts no threads in a trainer that will fork. One thread at a time
// may call it.
//
// The helper gets a table's size and the size of its file of cells, as 8 bytes each. It answers
// with messages: a kind, a number and a body's size of 8 bytes each, and the body.
class TableHelper {
 public:
  enum class Kind : uint8_t {
    kRead,    // Asks for the bytes at the number's offset; the body has their count.
    kColumn,  // The number is its FieldType. The body lists its name, mode and classes in JSON.
    kCells,   // The body is to be appended to the file of cells.
    // The number counts more rows. Column by column, the body has 24 bytes for each cell: its
    // MemberPlace or 3 for a null, its offset and its size.
    kRows,
    kDone,
    kBad,     // The body says what is wrong with the table.
    kUnable,  // The body says what is wrong with pyarrow.
  };

  struct Message {
    Kind kind;
    uint64_t number;
    Bytes body;
  };

  // Waits until it has imported pyarrow. `poll` is called while it waits, here and in convert(),
  // and may throw to cancel. Throws UsageError, which names `path`, if no Python has pyarrow.
  TableHelper(const std::string& path, const std::function<void()>& poll);

  // Passes on each kColumn, kCells and kRows of the table. Throws DataError, IoError and Error.
  // After any exception the helper is of no more use.
  void convert(const ReadableFile& table, const std::string& path, uint64_t cells_size,
               const std::function<void(const Message&)>& on_message,
               const std::function<void()>& poll);

 private:
  // Empty if it has started, and otherwise the cause.
  std::string start(const std::string& python, const std::function<void()>& poll);
  void serve_read(const ReadableFile& table, const Message& request,
                  const std::function<void()>& poll);
  // Nothing if the helper has ended.
  std::optional<Message> receive(const std::function<void()>& poll);
  bool fill(std::span<uint8_t> out, const std::function<void()>& poll);
  std::string describe_end();

  Descriptor socket_;
  std::optional<Child> child_;
};

}  // namespace stoker

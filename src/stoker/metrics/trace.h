// Timelines in Chrome's JSON format, which ui.perfetto.dev opens (docs/reference/stats.md).
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <variant>

#include "stoker/base/clock.h"
#include "stoker/base/descriptor.h"

namespace stoker {

// The offset that makes a time of Clock count from 1970, so that the traces of several hosts line
// up.
Clock::duration clock_to_calendar();

// One process's part of a trace. Several may share a file, from any processes of one host. Between
// writes the file is whole JSON, so it opens during the run and after kill -9. Any thread may call
// any method. In a forked child, and once the file is full or a write has failed, they do nothing.
class TraceFile {
 public:
  // About the most that Perfetto opens in a browser's memory.
  static constexpr uint64_t kMaxBytes = uint64_t{256} << 20;

  enum class Mode : uint8_t { kReplace, kJoin };
  // A row of the timeline. Its spans must nest or follow one another.
  enum class Track : uint32_t {};

  struct Detail {
    std::string_view name;
    std::variant<uint64_t, std::string_view> value;
  };

  // Text may be any bytes, here and below. Throws IoError.
  TraceFile(const std::string& path, Mode mode, std::string_view process_name,
            pid_t process_number = getpid(), uint64_t max_bytes = kMaxBytes);
  ~TraceFile() { flush(); }

  bool is_inherited() const { return getpid() != owner_; }

  // The same name gives the same track.
  Track track(std::string_view name);
  // Adds a span to a track. It is written to the file at flush(), or with the first span that ends
  // half a second later.
  void span(Track track, std::string_view name, Clock::time_point start, Clock::time_point end,
            std::initializer_list<Detail> details = {});
  void flush();

 private:
  int64_t microseconds(Clock::time_point moment) const;
  // These need file_mutex_.
  void write_pending();
  bool append(std::string events);

  const pid_t owner_ = getpid();
  const pid_t process_;  // as the trace numbers it
  const uint64_t max_bytes_;
  const Clock::duration to_calendar_ = clock_to_calendar();

  // Taken before mutex_. Only flush() waits for it, so a slow disk holds up one thread.
  std::mutex file_mutex_;
  Descriptor file_;  // guarded by file_mutex_

  std::mutex mutex_;
  // All guarded by mutex_.
  std::string pending_;
  Clock::time_point due_;
  std::map<std::string, Track, std::less<>> tracks_;
  bool stopped_ = false;
};

// `path` for rank 0, and "trace.rank3.json" for rank 3's "trace.json".
std::string trace_path_of_rank(const std::string& path, int rank);

}  // namespace stoker

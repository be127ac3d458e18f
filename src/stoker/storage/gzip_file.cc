#include "stoker/storage/gzip_file.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr size_t kKeptChunks = 32;
constexpr size_t kMaxMarks = 1024;  // of 40 kB each

// A point in the stream from which inflating can go on.
struct Cursor {
  Cursor() {
    if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  Cursor(const Cursor& other)
      : chunk(other.chunk), consumed(other.consumed), is_between_parts(other.is_between_parts) {
    if (inflateCopy(&stream, &other.stream) != Z_OK) throw std::bad_alloc();
  }
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() { inflateEnd(&stream); }

  mutable z_stream stream{};  // inflateCopy takes no constant
  uint64_t chunk = 0;         // the next
  uint64_t consumed = 0;      // bytes of the file
  bool is_between_parts = false;
};

class GzipFile final : public ReadableFile {
 public:
  GzipFile(std::unique_ptr<ReadableFile> file, std::string path)
      : file_(std::move(file)), path_(std::move(path)) {
    marks_.try_emplace(0);
  }

  FileStamp stamp() const override { return file_->stamp(); }
  FileStamp stamp_now() const override { return file_->stamp_now(); }

  size_t read(uint64_t offset, std::span<uint8_t> out) const override {
    const std::lock_guard lock(mutex_);
    size_t done = 0;
    while (done < out.size()) {
      const ByteView content = chunk((offset + done) / kChunkBytes);
      const size_t within = (offset + done) % kChunkBytes;
      if (within >= content.size()) break;
      const size_t count = std::min(out.size() - done, content.size() - within);
      std::memcpy(out.data() + done, content.data() + within, count);
      done += count;
    }
    return done;
  }

 private:
  // Short or empty at the end.
  ByteView chunk(uint64_t number) const {
    for (const auto& [kept, content] : chunks_) {
      if (kept == number) return content.view();
    }
    // After an error the cursor is lost, and the next read starts from a mark.
    std::unique_ptr<Cursor> cursor = std::move(cursor_);
    const Cursor& mark = std::prev(marks_.upper_bound(number))->second;
    if (!cursor || cursor->chunk > number || cursor->chunk < mark.chunk) {
      cursor = std::make_unique<Cursor>(mark);
    }
    for (bool has_more = true; has_more && cursor->chunk <= number;) {
      Bytes content = inflate_chunk(*cursor);
      has_more = content.size() == kChunkBytes;
      if (chunks_.size() == kKeptChunks) chunks_.pop_front();
      chunks_.emplace_back(cursor->chunk++, std::move(content));
      if (has_more) leave_mark(*cursor);
    }
    cursor_ = std::move(cursor);
    return chunks_.back().first == number ? chunks_.back().second.view() : ByteView();
  }

  void leave_mark(const Cursor& cursor) const {
    if (cursor.chunk % mark_step_ == 0) marks_.try_emplace(cursor.chunk, cursor);
    if (marks_.size() <= kMaxMarks) return;
    mark_step_ *= 2;
    std::erase_if(marks_, [this](const auto& mark) { return mark.first % mark_step_ != 0; });
  }

  Bytes inflate_chunk(Cursor& cursor) const {
    Bytes content(kChunkBytes);
    z_stream& stream = cursor.stream;
    stream.next_out = content.data();
    stream.avail_out = kChunkBytes;
    while (stream.avail_out > 0) {
      const std::span<uint8_t> input = input_at(cursor.consumed);
      // gzip's parts may follow one another, and zeros may follow the last.
      if (cursor.is_between_parts && (input.empty() || input[0] == 0)) break;
      stream.next_in = input.data();
      stream.avail_in = static_cast<uInt>(input.size());
      const int result = inflate(&stream, Z_NO_FLUSH);
      cursor.consumed += input.size() - stream.avail_in;
      cursor.is_between_parts = result == Z_STREAM_END;
      if (result == Z_MEM_ERROR) throw std::bad_alloc();
      if (result == Z_STREAM_END) {
        inflateReset(&stream);
      } else if (result != Z_OK) {
        throw DataError(fmt::format(
            "{} is {}: its gzip stream {} at byte {}.\nCopy or download the file again, or leave "
            "it out.",
            printable(path_), input.empty() ? "cut short" : "damaged",
            input.empty() ? "breaks off" : "is invalid", cursor.consumed));
      }
    }
    content.resize(kChunkBytes - stream.avail_out);
    return content;
  }

  std::span<uint8_t> input_at(uint64_t offset) const {
    if (offset < input_start_ || offset >= input_start_ + input_.size()) {
      Bytes input(kChunkBytes);
      input.resize(file_->read(offset, input.span()));
      input_ = std::move(input);
      input_start_ = offset;
    }
    return input_.span().subspan(offset - input_start_);
  }

  const std::unique_ptr<ReadableFile> file_;
  const std::string path_;

  // It guards all below.
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Cursor> cursor_;
  mutable std::map<uint64_t, Cursor> marks_;  // by their next chunk
  mutable uint64_t mark_step_ = 4;
  mutable std::deque<std::pair<uint64_t, Bytes>> chunks_;  // the latest, with their numbers
  mutable Bytes input_;
  mutable uint64_t input_start_ = 0;
};

}  // namespace

bool starts_as_gzip(ByteView bytes) { return as_text(bytes).starts_with("\x1f\x8b\x08"); }

std::unique_ptr<ReadableFile> unzipped(std::unique_ptr<ReadableFile> file, std::string path) {
  return std::make_unique<GzipFile>(std::move(file), std::move(path));
}

}  // namespace stoker

#include "stoker/ledger/reader.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "stoker/base/descriptor.h"
#include "stoker/base/error.h"
#include "stoker/ledger/folder.h"
#include "stoker/ledger/seal.h"
#include "stoker/os/user_key.h"
#include "stoker/text/text.h"

namespace stoker::ledger {
namespace {

constexpr size_t kChunk = size_t{64} << 10;

// Appends at most `size` bytes from `offset` on.
void read_into(Bytes& buffer, const std::string& path, uint64_t offset, size_t size) {
  constexpr std::string_view kNextStep = "Check the file and its permissions.";
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0) fail_on(errno, "open", path, kNextStep);
  if (!S_ISREG(status.st_mode)) throw DataError("it is not a regular file");
  const auto file_size = static_cast<uint64_t>(status.st_size);
  size_t left = std::min<uint64_t>(size, file_size - std::min(file_size, offset));
  while (left > 0) {
    const size_t held = buffer.size();
    buffer.resize(held + left);
    const ssize_t got =
        pread(file.number(), buffer.data() + held, left, static_cast<off_t>(offset));
    const int error = errno;
    buffer.resize(held + std::max<ssize_t>(got, 0));
    if (got == 0) return;
    if (got < 0 && error == EINTR) continue;
    if (got < 0) fail_on(error, "read", path, kNextStep);
    offset += got;
    left -= got;
  }
}

// A ledger may hold facts without seals. Sealing them here keeps their secrets out of every report.
void add_facts(ByteView payload, Facts& facts) {
  Facts added;
  decode_facts(payload, added);
  seal_facts(added, ledger_key);
  for (auto& [key, value] : added) facts[key] = std::move(value);
}

}  // namespace

bool Reader::next(Step& step) {
  try {
    return (header_ || read_header()) && read_step(step);
  } catch (const DataError& error) {
    throw DataError(fmt::format(
        "{} is damaged at byte {}, after {} whole steps: {}. Copy it again from where it was "
        "written, or record the run again.",
        printable(path_), position_, steps_, error.what()));
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{} {}. Upgrade Stoker.", printable(path_), error.what()));
  }
}

bool Reader::read_header() {
  const bool whole = fill(kHeaderSize);
  const std::string_view start = as_text(unread()).substr(0, kMagic.size());
  if (!kMagic.starts_with(start)) {
    if (rest_is_zeros()) return false;
    throw DataError("it does not start as a ledger does");
  }
  if (!whole) return false;
  header_ = decode_header(unread().first(kHeaderSize));
  checksum_ = load<uint64_t>(&unread()[kHeaderSize - kChecksumSize]);
  consume(kHeaderSize);
  return true;
}

bool Reader::read_step(Step& step) {
  while (fill(end_ ? 1 : kFrameHeadSize)) {
    if (end_) throw DataError("bytes follow its last record");
    const std::optional<FrameHead> head = decode_frame_head(unread());
    if (!head && rest_is_zeros()) return false;
    if (!head) throw DataError("a record's length or type is wrong");
    const size_t covered = kFrameHeadSize + head->payload_size;
    if (!fill(covered + kChecksumSize)) return false;
    const uint64_t checksum = chain_checksum(checksum_, unread().first(covered));
    if (checksum != load<uint64_t>(&unread()[covered])) {
      throw DataError("a record is changed, missing or out of place");
    }
    const ByteView payload = unread().subspan(kFrameHeadSize, head->payload_size);
    switch (head->type) {
      case RecordType::kFacts:
        add_facts(payload, facts_);
        break;
      case RecordType::kNames:
        decode_names(payload, slots_);
        break;
      case RecordType::kStep:
        decode_step(payload, header_->version, slots_, step);
        if (step.number != steps_) throw DataError("a step has the wrong number");
        break;
      case RecordType::kEnd:
        end_ = decode_end(payload, header_->version);
        break;
      default:
        throw DataError("a record is of no known type");
    }
    checksum_ = checksum;
    consume(covered + kChecksumSize);
    if (head->type == RecordType::kStep) {
      ++steps_;
      return true;
    }
  }
  return false;
}

bool Reader::fill(size_t size) {
  const size_t held = unread().size();
  if (held >= size) return true;
  if (held > 0) std::memmove(buffer_.data(), unread().data(), held);
  buffer_.resize(held);
  consumed_ = 0;
  read_into(buffer_, path_, position_ + held, std::max(size - held, kChunk));
  return buffer_.size() >= size;
}

void Reader::consume(size_t size) {
  consumed_ += size;
  position_ += size;
}

// A power cut can leave zeros in place of the last writes, and so can NFS for a moment.
bool Reader::rest_is_zeros() {
  consumed_ = 0;
  for (uint64_t offset = position_;; offset += buffer_.size()) {
    buffer_.resize(0);
    read_into(buffer_, path_, offset, kChunk);
    if (buffer_.empty()) return true;
    if (std::ranges::any_of(buffer_.view(), [](uint8_t byte) { return byte != 0; })) {
      buffer_.resize(0);
      return false;
    }
  }
}

}  // namespace stoker::ledger

#include "stoker/loader/workers/worker_link.h"

#include <cerrno>

#include "stoker/base/error.h"

namespace stoker {
namespace {

void require_sound_reply(bool is_sound) {
  if (is_sound) return;
  throw IoError(EPROTO,
                "A worker's reply is damaged. Does the dataset write to, or close, a file "
                "descriptor that it did not open?");
}

}  // namespace

WorkerLink::WorkerLink(pid_t process, Descriptor socket)
    : process_(process), channel_(std::move(socket)) {
  Descriptor memory = make_shared_memory(sizeof(WorkerBoard));
  board_ = std::make_unique<SharedPages>(memory);
  WorkerBoard::in(*board_).row = -1;
  channel_.send(kBoardFrame, 0, {}, std::move(memory));
}

void WorkerLink::exchange() {
  channel_.flush();
  while (std::optional<Frame> frame = channel_.receive()) accept(std::move(*frame));
  return_loans();
}

Reply WorkerLink::take_reply() {
  Reply reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

void WorkerLink::want_only_from(uint64_t ticket) {
  WorkerBoard::in(*board_).first_wanted = ticket;
  replies_.clear();
}

void WorkerLink::accept(Frame frame) {
  if (frame.kind == kSegmentFrame) {
    require_sound_reply(static_cast<bool>(frame.attachment));
    segments_[frame.tag] = std::make_shared<SharedPages>(frame.attachment);
  } else if (frame.kind == kForgetFrame) {
    segments_.erase(frame.tag);
  } else if (frame.kind == kPartsFrame) {
    next_parts_ = borrow(frame.body.view());
  } else {
    require_sound_reply(frame.kind == kReplyFrame);
    Reply reply{std::move(frame.body), std::exchange(next_parts_, {})};
    if (frame.tag >= board().first_wanted) replies_.push_back(std::move(reply));
  }
}

std::vector<ReplyPart> WorkerLink::borrow(ByteView places) {
  std::vector<ReplyPart> parts;
  std::map<uint64_t, std::shared_ptr<void>> owners;
  require_sound_reply(places.size() % sizeof(PartPlace) == 0);
  for (size_t at = 0; at < places.size(); at += sizeof(PartPlace)) {
    const auto place = load<PartPlace>(places.data() + at);
    require_sound_reply(segments_.contains(place.segment));
    const std::span<uint8_t> whole = segments_.at(place.segment)->bytes();
    require_sound_reply(place.offset <= whole.size() && place.size <= whole.size() - place.offset);
    std::shared_ptr<void>& owner = owners[place.segment];
    if (!owner) owner = borrow_segment(place.segment);
    const auto bytes = whole.subspan(place.offset, place.size);
    if (loans_.size() <= kMostLoans) {
      parts.push_back({bytes, owner});
    } else {
      const auto copy = std::make_shared<Bytes>(ByteView(bytes));
      parts.push_back({copy->span(), copy});
    }
  }
  return parts;
}

std::shared_ptr<void> WorkerLink::borrow_segment(uint64_t segment) {
  const auto returned = std::make_shared<std::atomic<bool>>(false);
  loans_.push_back({segment, fork_count(), returned});
  const std::shared_ptr<SharedPages>& pages = segments_.at(segment);
  return {pages.get(), [pages, returned](void* /*pages*/) { *returned = true; }};
}

void WorkerLink::return_loans() {
  std::erase_if(loans_, [&](const Loan& loan) {
    if (!*loan.returned) return false;
    channel_.send(loan.forks_before == fork_count() ? kReuseFrame : kDiscardFrame, loan.segment);
    return true;
  });
}

}  // namespace stoker

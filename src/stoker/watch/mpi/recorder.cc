#include "stoker/watch/mpi/recorder.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/text/strings.h"

namespace stoker::watch::mpi {
namespace {

bool is_receive(const CallRecord& record) {
  return record.kind == static_cast<uint32_t>(OpKind::kRecv);
}

bool is_wildcard(const CallRecord& record) {
  return is_receive(record) && (record.peer < 0 || record.tag == kAnyTag);
}

}  // namespace

Recorder::Recorder(std::shared_ptr<Journal> journal, Library library)
    : journal_(std::move(journal)),
      library_(std::move(library)),
      bytes_(journal_->intern("bytes")) {}

void Recorder::join() {
  const std::lock_guard lock(mutex_);
  if (has_joined_ || is_stopped_ || !library_.is_running()) return;
  const Place place{library_.rank_in(library_.world()), library_.size_of(library_.world())};
  if (place.world_size < 2) return;
  has_joined_ = true;
  journal_->write(EventType::kJoin, 0, bytes_of(place), as_bytes("mpi4py"));
  journal_->write(EventType::kJoined, journal_->intern("mpi4py"), bytes_of(place));
  add(library_.world(), "world");
}

int Recorder::call(const Function& function, void* original, Arguments arguments) {
  if (function.action == Action::kInitialize) {
    const int result = call_with(original, arguments);
    join();
    return result;
  }
  std::unique_lock lock(mutex_);
  if (!has_joined_ || is_stopped_) {
    lock.unlock();
    return call_with(original, arguments);
  }
  Library::Status status;
  const std::vector<Posted> posted = begin(function, arguments, status);
  const bool takes_requests = function.request >= 0 && function.action != Action::kPost;
  const std::vector<Awaited> awaited =
      takes_requests ? begin_wait(function, arguments) : std::vector<Awaited>();
  lock.unlock();
  const int result = call_with(original, arguments);
  lock.lock();
  if (is_stopped_) return result;

  for (const Posted& one : posted) {
    if (result == 0) {
      end(function, arguments, one);
    } else if (one.number != 0) {
      // It is unknown whether a call that has failed took part.
      journal_->write(EventType::kUncount, one.record.group);
      journal_->write(EventType::kDone, one.number);
    }
  }
  end_wait(function, arguments, awaited);
  if (result != 0) return result;
  if (function.action == Action::kDerive) name_child(function, arguments);
  if (function.action == Action::kTake && *pointer_of<int32_t>(arguments[function.other]) != 0) {
    end(function, arguments, post(function, arguments, OpKind::kRecv, function.peer));
  }
  return result;
}

void Recorder::add(Word communicator, std::string name) {
  const GroupRecord record{journal_->intern(name), journal_->intern(library_.name())};
  journal_->write(EventType::kGroup, 0, bytes_of(record),
                  raw_rows(RankList::of(library_.members_of(communicator)).runs));
  if (is_distrusted_) journal_->write(EventType::kUncount, groups_);
  communicators_[communicator] = {std::move(name), groups_++};
}

std::optional<uint32_t> Recorder::group_of(Word communicator) const {
  const auto found = communicators_.find(communicator);
  return found == communicators_.end() ? std::nullopt : std::optional(found->second.group);
}

Recorder::Posted Recorder::post(const Function& function, const Arguments& arguments, OpKind kind,
                                int peer_at) {
  const Word communicator = library_.handle(arguments[function.communicator]);
  const std::optional<uint32_t> group = group_of(communicator);
  if (!group) {
    remark(
        "Calls on some of mpi4py's communicators go unwatched: COMM_SELF, intercommunicators, "
        "and those from Create_group or Idup.");
    return {};
  }
  CallRecord record{.group = *group,
                    .kind = static_cast<uint32_t>(kind),
                    .by_main_thread = pthread_equal(pthread_self(), main_thread_) != 0 ? 1U : 0U};
  if (function.action == Action::kDerive) {
    // mpi4py also makes a communicator for its first reduction of Python objects.
    record.site = journal_->intern(fmt::format("{0}MPI_{1}{0}{0}0", '\0', function.name));
  }
  if (peer_at >= 0) record.peer = int_of(arguments[peer_at]);
  if (!is_collective(kind)) {
    if (record.peer == library_.no_process()) return {};
    if (record.peer == library_.any_source()) record.peer = -1;
    record.tag = int_of(arguments[peer_at + 1]);
  }
  if (function.count >= 0 && kind != OpKind::kRecv) {
    const Word count = arguments[function.count];
    const int64_t each = library_.size_of_type(library_.handle(arguments[function.count + 1]));
    record.elements = std::max<int64_t>(
        each * (function.has_wide_count ? static_cast<int64_t>(count) : int_of(count)), -1);
    record.dtype = bytes_;
  }
  return {journal_->call(record), record};
}

std::vector<Recorder::Posted> Recorder::begin(const Function& function, Arguments& arguments,
                                              Library::Status& status) {
  // The status tells whose message a wildcard has taken.
  if (function.status >= 0 && library_.ignores_status(arguments[function.status])) {
    arguments[function.status] = reinterpret_cast<Word>(&status);
  }
  switch (function.action) {
    case Action::kPost:
    case Action::kProbe:
    case Action::kDerive:
      return {post(function, arguments, function.kind, function.peer)};
    case Action::kExchange: {
      // MPI may buffer the send, so only the receive is a sure wait.
      const Posted send = post(function, arguments, OpKind::kSend, function.peer);
      const Posted receive = post(function, arguments, OpKind::kRecv, function.other);
      if (send.number != 0 && receive.number != 0) journal_->write(EventType::kReturn, send.number);
      return {send, receive};
    }
    case Action::kUncounted:
      if (const auto group = group_of(library_.handle(arguments[function.communicator]))) {
        journal_->write(EventType::kUncount, *group);
      }
      return {};
    case Action::kFree:
      communicators_.erase(library_.handle_at(arguments[0]));
      return {};
    case Action::kFinalize:
      journal_->write(EventType::kLeave);
      return {};
    default:
      return {};
  }
}

void Recorder::end(const Function& function, const Arguments& arguments, const Posted& posted) {
  if (posted.number == 0) return;
  if (function.request >= 0) {
    journal_->write(EventType::kReturn, posted.number);
    // All sends that are complete at once may get the same request.
    const Posted earlier =
        std::exchange(requests_[library_.handle_at(arguments[function.request])], posted);
    if (earlier.number != 0) journal_->write(EventType::kDone, earlier.number);
  } else if (function.action == Action::kProbe) {
    journal_->write(EventType::kWithdraw, posted.number);
  } else if (is_wildcard(posted.record)) {
    journal_->write(EventType::kWithdraw, posted.number);
    CallRecord record = posted.record;
    record.peer = library_.source_in(arguments[function.status]);
    record.tag = library_.tag_in(arguments[function.status]);
    journal_->write(EventType::kDone, journal_->call(record));
  } else {
    journal_->write(EventType::kDone, posted.number);
  }
}

void Recorder::name_child(const Function& function, const Arguments& arguments) {
  const Word child = library_.handle_at(arguments[function.other]);
  const auto parent = communicators_.find(library_.handle(arguments[function.communicator]));
  if (parent == communicators_.end()) return;
  std::string name = fmt::format("{}.{}", parent->second.name, parent->second.children++);
  if (!library_.is_null(child)) add(child, std::move(name));
}

std::vector<Recorder::Awaited> Recorder::begin_wait(const Function& function,
                                                    const Arguments& arguments) {
  const int32_t count = function.count < 0 ? 1 : int_of(arguments[function.count]);
  std::vector<Awaited> awaited;
  for (size_t place = 0; std::cmp_less(place, count); ++place) {
    const Word request = library_.handle_at(arguments[function.request], place);
    if (const auto found = requests_.find(request); found != requests_.end()) {
      awaited.push_back({place, request, found->second});
    }
  }
  if (function.action != Action::kWaitAll && function.action != Action::kWaitAny) return awaited;
  // Of several requests, a send or a collective may be complete although a rank has not posted its
  // part. A wait that may not need an operation is written as one with a timeout, which proves
  // nothing.
  const bool needs_receives =
      function.action == Action::kWaitAll && std::ranges::any_of(awaited, [](const Awaited& one) {
        return is_receive(one.posted.record);
      });
  const uint32_t on_main_thread = pthread_equal(pthread_self(), main_thread_) != 0 ? 1 : 0;
  for (const Awaited& one : awaited) {
    if (needs_receives && !is_receive(one.posted.record)) continue;
    journal_->write(count == 1 || needs_receives ? EventType::kWait : EventType::kTimedWait,
                    one.posted.number, bytes_of(on_main_thread));
  }
  return awaited;
}

// MPI replaces the handle of each request that is complete.
void Recorder::end_wait(const Function& function, const Arguments& arguments,
                        const std::vector<Awaited>& awaited) {
  for (const auto& [place, request, posted] : awaited) {
    const bool is_gone = library_.handle_at(arguments[function.request], place) != request;
    if (function.action == Action::kAbandon && (!is_gone || is_receive(posted.record))) {
      journal_->write(EventType::kUncount, posted.record.group);
    }
    if (is_gone) {
      journal_->write(EventType::kDone, posted.number);
      // Another thread may have got the same handle by now.
      const auto found = requests_.find(request);
      if (found != requests_.end() && found->second.number == posted.number) requests_.erase(found);
    } else if (function.action == Action::kWaitAll || function.action == Action::kWaitAny) {
      journal_->write(EventType::kReturn, posted.number);
    }
  }
}

void Recorder::distrust(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (is_stopped_ || std::exchange(is_distrusted_, true)) return;
  remark(reason);
  for (const auto& [handle, communicator] : communicators_) {
    journal_->write(EventType::kUncount, communicator.group);
  }
}

void Recorder::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
}

bool Recorder::has_joined() {
  const std::lock_guard lock(mutex_);
  return has_joined_;
}

void Recorder::remark(const std::string& sentence) { add_once(remarks_, sentence); }

std::vector<std::string> Recorder::take_remarks() {
  const std::lock_guard lock(mutex_);
  if (!has_joined_) return {};
  const auto first = static_cast<ptrdiff_t>(std::exchange(remarks_taken_, remarks_.size()));
  return {remarks_.begin() + first, remarks_.end()};
}

}  // namespace stoker::watch::mpi

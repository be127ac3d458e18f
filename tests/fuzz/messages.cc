// What our processes tell each other: supervisors, their agents and ranks, and a loader's workers.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>

#include <array>

#include "jobs.h"
#include "promises.h"
#include "stoker/loader/workers/worker_link.h"
#include "stoker/profile/profile.h"
#include "stoker/watch/hosts/sealed_connection.h"
#include "stoker/watch/rank/agent.h"
#include "stoker/watch/rank/link.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

using namespace std::chrono_literals;
using namespace watch;
using namespace std::string_literals;

// Their buffers hold more than any input.
std::array<Descriptor, 2> joined_sockets() {
  std::array<int, 2> ends{};
  expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "there is a socket to be had");
  for (const int end : ends) fcntl(end, F_SETFL, O_NONBLOCK);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

void put_bytes(int socket, std::string_view bytes) {
  expect(bytes.empty() || write(socket, bytes.data(), bytes.size()) > 0, "a socket takes bytes");
}

void changing_job(Input& in) {
  const uint8_t limits = in.byte();
  std::vector<Snapshot> snapshots = {chosen_job(in)};
  if (in.below(4) == 3) snapshots.push_back(chosen_job(in));
  judge_job(snapshots, limits);
}

void link_bytes(Input& in) {
  const uint8_t limits = in.byte();
  const std::vector<uint8_t> bytes = exact(in.rest());
  accepts<DataError>([&] { decode_order(bytes); });
  Snapshot snapshot;
  if (accepts<DataError>([&] { snapshot = decode_snapshot(bytes); })) {
    judge_job({snapshot}, limits);
  }
}

Seeds link_seeds() {
  Seeds seeds = {'\0' + string_of(encode(Order{Order::Kind::kEnd, {{1, 2}}, true, "stalled"}))};
  for (const std::string& bytes : noise()) {
    Input in(bytes);
    seeds.push_back('\3' + string_of(encode(chosen_job(in))));
  }
  return seeds;
}

std::string profile_note(double data_seconds) {
  return encode(profile::RankProfile{.loader = profile::LoaderFacts{"Folder", 2},
                                     .steps = 100,
                                     .seconds = 10,
                                     .data_seconds = data_seconds,
                                     .peer_seconds = 6 - data_seconds,
                                     .batches_made = 100,
                                     .making = {9, 4, 5, 5, 1000}});
}

void profile_notes(Input& in) {
  Snapshot job;
  for (int32_t rank = 0; rank < 3 && !in.empty(); ++rank) {
    job.processes.push_back({.id = {1, rank}, .rank = rank, .world_size = 3});
    job.processes.back().notes = {{"profile", std::string(in.piece())},
                                  {"profile-spans", std::string(in.piece())}};
  }
  judge_job({job}, 0);
}

Seeds profile_seeds() {
  using Kind = profile::ProfileSpan::Kind;
  const std::string spans = encode(std::vector<profile::ProfileSpan>{
      {Kind::kStep, 0, 5, 9}, {Kind::kPeers, 1, 6, 2}, {Kind::kBlocked, 1, 7, 9}, {{}, 0, 8, 1}});
  return {pieces({profile_note(5), spans}),
          pieces({profile_note(0), "", profile_note(0.5), spans})};
}

constexpr size_t kRingSize = 1024;

// The pieces are the journal's memory, and then the stream, which is read after each.
void agent_stream(Input& in) {
  const uint8_t limits = in.byte();
  auto [ours, theirs] = joined_sockets();
  const int socket = theirs.number();
  Channel sender(std::move(theirs));
  Agent agent({std::move(ours), getpid()}, 0ms);

  const Journal journal(kRingSize);
  const SharedPages pages(journal.memory());
  in.piece().copy(reinterpret_cast<char*>(pages.bytes().data()), pages.bytes().size());
  // The frame's head passes for a line of a dump.
  sender.send(0, 0, as_bytes("\n"), Descriptor(dup(journal.memory().number())));
  Millis now{};
  do {
    put_bytes(socket, in.piece());
    agent.update(now += 20s);
  } while (!in.empty());

  const Place claim = agent.claim().value_or(Place{-1, 0});
  ProcessState state{.rank = claim.rank, .world_size = claim.world_size, .is_script = true};
  agent.describe(state, now + 1min);
  judge_job({Snapshot{{state}, (limits & 8) != 0}}, limits);
}

Seeds agent_seeds() {
  Journal journal(kRingSize);
  journal.write(EventType::kJoin, journal.intern("t.py:1"), bytes_of(Place{0, 2}), as_bytes("w"));
  journal.write(EventType::kJoined, 0, bytes_of(Place{0, 2}));
  journal.write(EventType::kGroup, 0, bytes_of(GroupRecord{}), bytes_of(RankList::Run{0, 2, 1}));
  const uint64_t call = journal.call({.site = 1, .by_main_thread = 1});
  journal.write(EventType::kReturn, call);
  journal.write(EventType::kWait, call, bytes_of(uint32_t{1}));
  journal.write(EventType::kThreads, 0, bytes_of(ThreadRecord{}));
  std::string memory(as_text(SharedPages(journal.memory()).bytes()));
  memory.resize(memory.find_last_not_of('\0') + 1);

  const auto said = [](std::string_view kind, const std::string& body) {
    return fmt::format("\x1e{} {}\n{}", kind, body.size(), body);
  };
  const std::string start = said("hello", "RANK=0\0WORLD_SIZE=2"s) + said("journal", "7");
  return {'\0' + pieces({memory, start, said("stacks", "#main\0 t.py:1 in f"s),
                         "Thread 0x01 (most recent call first):\n  File \"t.py\", line 1 in f\n"}),
          '\x08' + pieces({memory, start + said("raised", "E: x\0t.py:2\0"s + "1"),
                           said("over", "1\0"s + "1") + said("holders", "thread \"a\"")}),
          '\2' + pieces({"", said("note", "profile\0"s + profile_note(5)) + said("say", "hello"),
                         said("over", "0") + said("final", "")})};
}

// The greetings pass. What the caller sends after them is changed on the way.
void sealed_messages(Input& in) {
  using hosts::SealedConnection;
  auto [caller_end, from_caller] = joined_sockets();
  auto [answerer_end, to_answerer] = joined_sockets();
  SealedConnection caller(Connection(std::move(caller_end)), {}, SealedConnection::Side::kCaller);
  SealedConnection answerer(Connection(std::move(answerer_end)), {},
                            SealedConnection::Side::kAnswerer);
  const auto drain = [](const Descriptor& socket) {
    std::string bytes(16384, '\0');
    bytes.resize(std::max<ssize_t>(read(socket.number(), bytes.data(), bytes.size()), 0));
    return bytes;
  };
  caller.receive();
  answerer.receive();
  put_bytes(to_answerer.number(), drain(from_caller));
  put_bytes(from_caller.number(), drain(to_answerer));
  caller.receive();

  std::vector<std::string_view> sent(1 + in.below(3));
  for (std::string_view& body : sent) caller.send(1, body = in.take(in.below(20)));
  std::string wire = drain(from_caller);
  const std::string original = wire;
  for (int edits = in.below(3); edits > 0; --edits) {
    const size_t place = in.byte() % (wire.size() + 1);
    const size_t dropped = in.byte();
    const size_t source = in.byte() % original.size();
    wire.replace(place, dropped, in.flag() ? original.substr(source) : std::string(in.take(2)));
  }
  put_bytes(to_answerer.number(), wire);
  size_t count = 0;
  for (; const std::optional<hosts::Message> message = answerer.receive(); ++count) {
    expect(count < sent.size() && message->body == sent[count], "only what was sent arrives");
  }
  expect(count == sent.size() || !wire.starts_with(original), "all that was sent arrives");
}

// All that a stranger without the key can send, from the greeting on.
void stranger_bytes(Input& in) {
  using Side = hosts::SealedConnection::Side;
  auto [ours, theirs] = joined_sockets();
  hosts::SealedConnection connection(Connection(std::move(ours)), {},
                                     in.flag() ? Side::kCaller : Side::kAnswerer);
  for (int count = 0; count < 16 && !in.empty(); ++count) {
    put_bytes(theirs.number(), in.piece());
    expect(!connection.receive(), "a stranger's message never arrives");
  }
}

Seeds stranger_seeds() {
  const std::string greeting = "STOKER\x01\n" + std::string(32, 'r');
  const std::string header = "\x08\0\0\0\0"s + std::string(32, 's');
  return {'\0' + pieces({greeting, header, std::string(40, 'b')}),
          '\1' + pieces({greeting.substr(0, 5), greeting.substr(5) + header}),
          '\0' + pieces({"GET / HTTP/1.1\r\n\r\n", greeting})};
}

void worker_frames(Input& in) {
  auto [ours, theirs] = joined_sockets();
  const int socket = theirs.number();
  Channel worker(std::move(theirs));
  WorkerLink link(getpid(), std::move(ours));
  accepts<IoError>([&] {
    for (int frames = 0; frames < 16 && !in.empty(); ++frames) {
      const uint32_t kind = in.rarely() ? in.byte() : kSegmentFrame + in.below(4);
      const uint64_t tag = in.below(2);
      std::vector<PartPlace> places(in.below(3));
      for (PartPlace& place : places) place = {in.flag() ? 1U : 0U, in.number(), in.number()};
      const ByteView body = raw_rows(places);
      if (in.rarely()) put_bytes(socket, in.take(in.below(40)));
      worker.send(kind, tag, in.rarely() ? body.first(body.size() / 3) : body,
                  kind == kSegmentFrame && !in.rarely() ? make_shared_memory(400) : Descriptor());
      link.exchange();
      while (link.has_reply()) {
        for (const ReplyPart& part : link.take_reply().parts) {
          expect(part.bytes.size() <= 400, "a part lies within its segment");
          std::ranges::fill(part.bytes, 1);
        }
      }
    }
  });
}

}  // namespace

Target messages_target() {
  return {"messages",
          {{"job", changing_job, noise},
           {"link", link_bytes, link_seeds},
           {"agent", agent_stream, agent_seeds},
           {"profile", profile_notes, profile_seeds},
           {"sealed", sealed_messages, noise},
           {"stranger", stranger_bytes, stranger_seeds},
           {"worker", worker_frames, noise}}};
}

}  // namespace stoker::fuzz

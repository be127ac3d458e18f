#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "stoker/base/error.h"
#include "stoker/loader/workers/worker_pool.h"
#include "stoker/loader/workers/worker_port.h"
#include "stoker/math/random.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 30s;
constexpr size_t kPartSize = 100'000;

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

TEST(Channel, CarriesFramesOfAnySizeInOrderThroughAFullSocket) {
  auto [near, far] = socket_pair();
  Channel sender(std::move(near));
  Channel receiver(std::move(far));
  Random random(Key(1));
  std::vector<std::string> bodies = {"", std::string(Channel::kLongestInline, 'a'),
                                     std::string(Channel::kLongestInline + 1, 'b')};
  while (bodies.size() < 60) {
    bodies.emplace_back(random.below(2 * Channel::kLongestInline),
                        static_cast<char>(bodies.size()));
  }
  for (size_t tag = 0; tag < bodies.size(); ++tag) sender.send(7, tag, as_bytes(bodies[tag]));
  EXPECT_FALSE(sender.flush());

  for (size_t tag = 0; tag < bodies.size(); sender.flush()) {
    const std::optional<Frame> frame = receiver.receive();
    if (!frame) continue;
    EXPECT_EQ(frame->kind, 7U);
    ASSERT_EQ(frame->tag, tag);
    EXPECT_TRUE(as_text(frame->body.view()) == bodies[tag++]);
    EXPECT_FALSE(frame->attachment);
  }
  EXPECT_FALSE(receiver.at_end());
  sender.hang_up();
  EXPECT_FALSE(receiver.receive());
  EXPECT_TRUE(receiver.at_end());
  receiver.send(7, 0, as_bytes("to nobody"));
  EXPECT_TRUE(receiver.flush());
}

// Each worker answers a task with the task itself, and with a part that is full of its first byte.
class Workers : public testing::Test {
 protected:
  ~Workers() override {
    pool_.stop(0s);
    EXPECT_TRUE(WorkerPool::wait_for_stopped(kPatience));
  }

  void start(int count) {
    for (int worker = 0; worker < count; ++worker) {
      auto [near, far] = socket_pair();
      const pid_t child = fork();
      if (child == 0) serve(WorkerPort(std::move(far)));
      children_.push_back(child);
      pool_.adopt(child, std::move(near));
    }
  }

  [[noreturn]] static void serve(WorkerPort port) {
    while (const std::optional<WorkerPort::Message> task = port.receive()) {
      const std::string_view text = as_text(task->body.view());
      if (text == "until cancelled") {
        while (port.work_on(task->ticket, 0)) usleep(1000);
        continue;
      }
      port.work_on(task->ticket, 5);
      if (text == "die") _exit(3);
      if (text == "stick") {
        port.reply(task->ticket, {}, {});
        for (;;) pause();
      }
      const std::shared_ptr<SharedPages> pages = port.allocate(kPartSize);
      std::ranges::fill(pages->bytes(), text.front());
      port.reply(task->ticket, task->body.view(), {{ByteView(pages->bytes().first(kPartSize))}});
    }
    _exit(0);
  }

  Reply next() {
    EXPECT_TRUE(pool_.wait(kPatience));
    std::optional<Reply> reply = pool_.take();
    if (!reply) throw InternalError("no reply came");
    return std::move(*reply);
  }

  Reply ask(std::string_view task) {
    pool_.submit(0, as_bytes(task));
    return next();
  }

  // The pool tells the workers what is free when it waits.
  void settle() { ask("settle"); }

  int status_of(size_t worker) {
    int status = 0;
    EXPECT_EQ(waitpid(children_[worker], &status, WNOHANG), children_[worker]);
    return status;
  }

  WorkerPool pool_;
  std::vector<pid_t> children_;
};

bool is_full_of(const Reply& reply, char value) {
  return reply.parts.size() == 1 && as_text(reply.parts[0].bytes) == std::string(kPartSize, value);
}

TEST_F(Workers, ReplyInTheOrderOfTheTasks) {
  start(3);
  const std::string letters = "abcdefghijklmnop";
  for (size_t at = 0; at < letters.size(); ++at) {
    pool_.submit(at * at % 3, as_bytes(letters.substr(at)));
  }
  for (size_t at = 0; at < letters.size(); ++at) {
    const Reply reply = next();
    EXPECT_EQ(as_text(reply.body.view()), letters.substr(at));
    EXPECT_TRUE(is_full_of(reply, letters[at]));
  }
}

TEST_F(Workers, ReuseOnlyWhatIsReleased) {
  start(1);
  const Reply held = ask("h");
  // The part's memory, but not the loan: it shows what the worker writes there later.
  const std::span<uint8_t> released = ask("r").parts[0].bytes;
  settle();
  ask("n");
  EXPECT_NE(released[0], 'r');
  pool_.stop();
  EXPECT_TRUE(is_full_of(held, 'h'));
}

TEST_F(Workers, LetTheUserKeepMoreRepliesThanItLends) {
  start(1);
  std::vector<Reply> held;
  held.reserve(WorkerLink::kMostLoans + 20);
  while (held.size() < WorkerLink::kMostLoans + 20) {
    held.push_back(ask(std::string(1, static_cast<char>(held.size()))));
  }
  for (size_t at = 0; at < held.size(); ++at) {
    EXPECT_TRUE(is_full_of(held[at], static_cast<char>(at))) << at;
  }
}

TEST_F(Workers, DropCancelledTasks) {
  start(1);
  pool_.submit(0, as_bytes("old"));
  pool_.submit(0, as_bytes("until cancelled"));
  pool_.submit(0, as_bytes("older"));
  pool_.cancel();
  EXPECT_EQ(as_text(ask("new").body.view()), "new");
}

TEST_F(Workers, ADeathEndsTheWaitForAnotherWorker) {
  start(2);
  pool_.submit(0, as_bytes("until cancelled"));
  EXPECT_FALSE(pool_.wait(10ms));
  const uint64_t ticket = pool_.submit(1, as_bytes("die"));
  ASSERT_TRUE(pool_.wait(kPatience));
  EXPECT_FALSE(pool_.take());
  EXPECT_EQ(pool_.first_dead(), 1U);
  EXPECT_THAT(pool_.place_of(1), testing::Pair(ticket, 5));
}

TEST_F(Workers, StopKillsOnlyThoseThatStay) {
  start(2);
  ask("stick");
  const Process stuck(children_[0]);
  pool_.dismiss();
  Process(children_[1]).wait(kPatience);
  EXPECT_EQ(status_of(1), 0);
  EXPECT_FALSE(stuck.has_ended());
  pool_.stop(0s);
  EXPECT_TRUE(WorkerPool::wait_for_stopped(kPatience));
  EXPECT_TRUE(stuck.has_ended());
  EXPECT_EQ(waitpid(stuck.id(), nullptr, WNOHANG), -1);
  EXPECT_THROW(pool_.submit(0, {}), UsageError);
}

}  // namespace
}  // namespace stoker

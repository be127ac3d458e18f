#include "stoker/os/child.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <csignal>

#include "stoker/base/error.h"
#include "stoker/base/sha256.h"
#include "support/temp_dir.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

std::string read_to_end(const Descriptor& reader) {
  std::string text;
  for (char letter = 0; read(reader.number(), &letter, 1) == 1;) text += letter;
  return text;
}

std::string output_of(ChildOptions options) {
  Pipe pipe = Pipe::open();
  options.descriptors[1] = pipe.writer.number();
  const Child child(options);
  pipe.writer = {};
  return read_to_end(pipe.reader);
}

int error_of_starting(const ChildOptions& options) {
  try {
    const Child child(options);
  } catch (const IoError& error) {
    EXPECT_NE(std::string(error.what()).find(options.command[0]), std::string::npos);
    return error.error_number();
  }
  return 0;
}

TEST(Child, GetsItsArgumentsAndEnvironment) {
  EXPECT_EQ(output_of({.command = {"sh", "-c", "echo \"$0 $A ${HOME-none}\"", "a; *"},
                       .environment = {{"A", "b=c"}, {"HOME", std::nullopt}}}),
            "a; * b=c none\n");
}

TEST(Child, IsFoundOnItsOwnPathOrSaysWhyNot) {
  const test::TempDir folder;
  folder.write("tool", "echo found $1\n");
  const ChildOptions options{.command = {"tool", "it"}, .environment = {{"PATH", folder.path()}}};
  EXPECT_EQ(error_of_starting(options), EACCES);
  chmod(folder.path("tool").c_str(), 0700);
  EXPECT_EQ(output_of(options), "found it\n");
  EXPECT_EQ(error_of_starting({.command = {"no-such-tool"}}), ENOENT);
  EXPECT_EQ(error_of_starting({.command = {folder.path("absent")}}), ENOENT);
}

TEST(Child, GetsOnlyTheChosenDescriptors) {
  const Descriptor stray(fcntl(2, F_DUPFD, 20));
  ChildOptions options{
      .command = {"sh", "-c", "[ -e /dev/fd/$0 ] && echo open", std::to_string(stray.number())}};
  EXPECT_EQ(output_of(options), "");
  options.inherits_other_descriptors = true;
  EXPECT_EQ(output_of(options), "open\n");
}

TEST(Child, DescriptorsMayTradePlaces) {
  Pipe a = Pipe::open();
  Pipe b = Pipe::open();
  const int to_a = a.writer.number();
  const int to_b = b.writer.number();
  const Child child({.command = {"sh", "-c", "echo 1 >/dev/fd/$0; echo 2 >/dev/fd/$1",
                                 std::to_string(to_a), std::to_string(to_b)},
                     .descriptors = {{to_a, to_b}, {to_b, to_a}}});
  a.writer = {};
  b.writer = {};
  EXPECT_EQ(read_to_end(a.reader), "2\n");
  EXPECT_EQ(read_to_end(b.reader), "1\n");
}

TEST(Child, StartsWithDefaultSignalsUnlessAsked) {
  const auto before = std::signal(SIGHUP, SIG_IGN);
  ChildOptions options{.command = {"sh", "-c", "kill -HUP $$; exit 3"}};
  EXPECT_EQ(Child(options).wait(60s)->describe(), "was killed by SIGHUP");
  options.inherited_signals = {SIGHUP};
  EXPECT_EQ(Child(options).wait(60s)->describe(), "exited with status 3");
  std::signal(SIGHUP, before);
}

TEST(Child, OutlastsADeadlineButNotAKill) {
  Child child({.command = {"sleep", "600"}});
  EXPECT_FALSE(child.wait(1ms));
  EXPECT_EQ(child.kill(60s)->code, 128 + SIGKILL);
}

TEST(Child, TakesItsGroupAlong) {
  Pipe pipe = Pipe::open();
  {
    Child child({.command = {"sh", "-c", "sleep 600 &"},
                 .descriptors = {{1, pipe.writer.number()}},
                 .group = ChildOptions::Group::kOwnSession});
    EXPECT_TRUE(child.wait(60s)->ok());
  }
  pipe.writer = {};
  EXPECT_EQ(read_to_end(pipe.reader), "");
}

TEST(Sha256, GivesThePublishedDigests) {
  EXPECT_EQ(to_hex(sha256(as_bytes("abc"))),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  Sha256 pieces;
  pieces.add(as_bytes("a"));
  EXPECT_EQ(pieces.finish(), sha256(as_bytes("a")));
  pieces.add(as_bytes("bc"));
  EXPECT_EQ(pieces.finish(), sha256(as_bytes("abc")));
  EXPECT_EQ(to_hex(hmac_sha256(as_bytes("Jefe"), as_bytes("what do ya want for nothing?"))),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

}  // namespace
}  // namespace stoker

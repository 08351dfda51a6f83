#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "os/fork.hpp"
#include "os/identity.hpp"
#include "os/library.hpp"
#include "os/mapping.hpp"
#include "os/raw_syscall.hpp"
#include "os/socket.hpp"
#include "support/child.hpp"
#include "support/results.hpp"

namespace pinyard::os {
namespace {

using namespace std::chrono_literals;
using test::must;

TEST(Fork, AChildHasItsOwnGenerationIdentityAndSingletons) {
  static constinit PerProcess<int> number;
  *number = 7;
  const ForkMark parents;
  const Identity parent = identity();
  EXPECT_TRUE(test::in_child([&] {
    EXPECT_TRUE(parents.inherited());
    EXPECT_FALSE(ForkMark{}.inherited());
    EXPECT_TRUE(parents.inherited());
    EXPECT_EQ(*number, 0);
    EXPECT_NE(identity().nonce, parent.nonce);
  }));
  EXPECT_FALSE(parents.inherited());
  EXPECT_EQ(*number, 7);
}

#if defined(__x86_64__)
TEST(Fork, ARawForkIsNoticedToo) {
  const ForkMark parents;
  const long child = raw_syscall(SYS_fork);
  if (child == 0) raw_syscall(SYS_exit_group, parents.inherited() ? 0 : 1);
  int status = -1;
  ::waitpid(static_cast<pid_t>(child), &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

TEST(Mapping, IsAlignedAsAskedOrRefused) {
  const Mapping mapping = must(Mapping::create({.size = 5000, .alignment = 16 * MiB}));
  EXPECT_EQ(mapping.range().begin % (16 * MiB), 0U);
  EXPECT_EQ(mapping.size(), align_up(5000, page_size()));
  mapping.data()[4999] = std::byte{1};
  EXPECT_FAILS(Mapping::create({.size = SIZE_MAX}), Errc::exhausted, "cannot map");
}

TEST(Descriptor, AFileSizeLimitIsAnErrorRatherThanASignal) {
  EXPECT_TRUE(test::in_child([] {
    const rlimit limit{MiB, MiB};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_FAILS(sealed_memfd("test", 2 * MiB), Errc::exhausted, "ulimit -f");
  }));
}

TEST(Socket, CarriesMessagesAndDescriptorsUntilItCloses) {
  const std::string name = concat("@pinyard-test-", random_word());
  EXPECT_FAILS(connect_to(name, Deadline{1s}), Errc::gone);
  const Descriptor listener = must(listen_on(name));
  Descriptor client = must(connect_to(name, Deadline{1s}));
  const Descriptor server = must(accept_from(listener.get()));
  EXPECT_EQ(must(peer_credentials(server.get())).pid, ::getpid());

  std::byte bytes[8] = {};
  EXPECT_FAILS(receive_message(server.get(), bytes, Deadline{0s}), Errc::timed_out);
  const Descriptor file = must(sealed_memfd("test", 123));
  const int passed[] = {file.get()};
  ASSERT_OK(send_message(client.get(), Wire{bytes}.first(3), passed, Deadline{1s}));
  const Received received = must(receive_message(server.get(), bytes, Deadline{1s}));
  EXPECT_EQ(received.size, 3U);
  EXPECT_EQ(must(file_size(received.descriptors.at(0).get())), 123U);

  ASSERT_OK(send_message(client.get(), bytes, {}, Deadline{1s}));
  EXPECT_FAILS(receive_message(server.get(), std::span{bytes}.first(2), Deadline{1s}),
               Errc::corrupt);
  client.reset();
  EXPECT_FAILS(receive_message(server.get(), bytes, Deadline{1s}), Errc::gone);
  EXPECT_FAILS(send_message(server.get(), bytes, {}, Deadline{1s}), Errc::gone);
}

// An empty message stands in for the kernel's early end of the stream, which takes a rare race.
TEST(Socket, DeliversWhatWasSentJustBeforeItClosed) {
  auto [sender, receiver] = must(socket_pair());
  std::byte bytes[8] = {};
  ASSERT_EQ(::send(sender.get(), bytes, 0, 0), 0);
  const Descriptor file = must(sealed_memfd("test", 123));
  const int passed[] = {file.get()};
  ASSERT_OK(send_message(sender.get(), Wire{bytes}.first(3), passed, Deadline{1s}));
  sender.reset();
  const Received received = must(receive_message(receiver.get(), bytes, Deadline{1s}));
  EXPECT_EQ(received.size, 3U);
  EXPECT_EQ(received.descriptors.size(), 1U);
  EXPECT_FAILS(receive_message(receiver.get(), bytes, Deadline{1s}), Errc::gone);
}

TEST(Deadline, TakesAnyDuration) {
  EXPECT_TRUE(Deadline{std::chrono::nanoseconds::min()}.passed());
  EXPECT_FALSE(Deadline::never().passed());
  EXPECT_EQ(Deadline::never().milliseconds_left(), INT_MAX);
}

TEST(Library, AMissingFileOrSymbolIsNamed) {
  EXPECT_FAILS(Library::open("libpinyard-absent.so"), Errc::unsupported, "libpinyard-absent.so");
  void (*function)() = nullptr;
  EXPECT_FAILS(must(Library::open("libm.so.6")).bind(function, "absent"), Errc::unsupported,
               "absent");
}

}  // namespace
}  // namespace pinyard::os

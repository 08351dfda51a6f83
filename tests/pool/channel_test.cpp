#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <thread>

#include <pinyard/process.hpp>

#include "os/socket.hpp"
#include "pool/fixtures.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using namespace std::chrono_literals;

bool is_readable(int fd, std::chrono::nanoseconds wait) {
  return os::wait_until_ready(fd, POLLIN, Deadline{wait});
}

TEST(Channel, CarriesBlocksInOrderToAnotherProcess) {
  Pool pool = shared_pool();
  constexpr std::size_t count = 5000;
  const auto size_of = [](std::size_t index) { return index % 100 == 0 ? MiB + index : index; };
  Child child{[&](Link&) {
    Pool own = attach_to(pool);
    Receiver receiver = must(own.receiver("frames", {.senders = 1}));
    for (std::size_t index = 1; index <= count; ++index) {
      const Block block = must(receiver.receive(long_wait));
      ASSERT_EQ(block.buffer().size(), size_of(index));
      ASSERT_TRUE(has_pattern(block.buffer().bytes(), index));
    }
    EXPECT_FAILS(receiver.receive(long_wait), Errc::gone);
  }};
  Sender sender = must(pool.sender("frames"));
  for (std::size_t index = 1; index <= count; ++index) {
    Block block = must(pool.allocate(size_of(index)));
    fill_pattern(block.buffer().writable_bytes(), index);
    ASSERT_OK(sender.send(block, long_wait));
    EXPECT_FALSE(block);
  }
  sender.reset();
  EXPECT_TRUE(child.succeeds());
  EXPECT_TRUE(is_whole(pool));
}

TEST(Channel, KeepsTheOrderOfEachOfManySenders) {
  Pool pool = must(Pool::create({.size = 16 * MiB}));
  Receiver receiver = must(pool.receiver("all"));
  Sender sender = must(pool.sender("all"));
  std::array<std::uint64_t, 4> next{};
  constexpr std::uint64_t each = 5000;
  std::vector<std::jthread> threads;
  for (std::uint64_t id = 0; id < next.size(); ++id) {
    threads.emplace_back([&, id] {
      for (std::uint64_t index = 0; index < each; ++index)
        send_stamped(pool, sender, index * 4 + id);
    });
  }
  for (std::uint64_t index = 0; index < each * next.size(); ++index) {
    const std::uint64_t number = stamp_of(must(receiver.receive(long_wait)));
    EXPECT_EQ(number / 4, next[number % 4]++);
  }
  threads.clear();
  EXPECT_TRUE(is_whole(pool));
}

TEST(Channel, LeavesTheBlockWithTheCallerWhenFull) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("full"));
  for (int index = 0; index < 1024; ++index) send_stamped(pool, sender, index);
  Block block = stamped(pool, 7);
  EXPECT_FAILS(sender.send(block, no_wait), Errc::timed_out, "1024");
  EXPECT_FAILS(sender.send(block, 10ms), Errc::timed_out);
  EXPECT_EQ(stamp_of(block), 7U);
  EXPECT_EQ(pool.stats().in_transit, 1024U * 64);
  const std::jthread reader{[&] { EXPECT_OK(must(pool.receiver("full")).receive(no_wait)); }};
  EXPECT_OK(sender.send(block, std::chrono::nanoseconds::max()));
}

TEST(Channel, EndsOnlyWhenDrainedAndEverySenderHasGone) {
  Pool pool = shared_pool();
  Receiver receiver = must(pool.receiver("end", {.senders = 1}));
  EXPECT_FAILS(receiver.receive(no_wait), Errc::timed_out) << "there has been no sender yet";
  Sender first = must(pool.sender("end"));
  Sender second = must(pool.sender("end"));
  first.reset();
  EXPECT_FAILS(receiver.receive(-1s), Errc::timed_out);
  send_stamped(pool, second, 1);
  second.reset();
  EXPECT_OK(receiver.receive(no_wait));
  EXPECT_FAILS(receiver.receive(no_wait), Errc::gone);
  first = must(pool.sender("end"));
  EXPECT_FAILS(receiver.receive(no_wait), Errc::timed_out);
}

TEST(Channel, NeverEndsUnlessTheReceiverSaysHowManySendersCome) {
  Pool pool = shared_pool();
  Receiver receiver = must(pool.receiver("results"));
  const int fd = must(receiver.file_descriptor());
  for (std::uint64_t worker = 0; worker < 2; ++worker) {
    Sender sender = must(pool.sender("results"));
    send_stamped(pool, sender, worker);
    sender.reset();
    EXPECT_EQ(stamp_of(must(receiver.receive(no_wait))), worker);
    EXPECT_FAILS(receiver.receive(1ms), Errc::timed_out);
    EXPECT_FALSE(is_readable(fd, no_wait));
  }
}

TEST(Channel, HasOneLiveReceiverAndTheNextCarriesOn) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("jobs"));
  EXPECT_FALSE(sender.has_receiver());
  send_stamped(pool, sender, 1);
  send_stamped(pool, sender, 2);
  Child child{[&](Link& link) {
    Pool own = attach_to(pool);
    Receiver receiver = must(own.receiver("jobs"));
    link.send_value(stamp_of(must(receiver.receive(long_wait))));
    link.await();
  }};
  EXPECT_EQ(child.link().receive_value<std::uint64_t>(), 1U);
  EXPECT_TRUE(sender.has_receiver());
  EXPECT_FAILS(pool.receiver("jobs"), Errc::busy, "jobs");
  child.kill();
  EXPECT_FALSE(sender.has_receiver());
  EXPECT_EQ(stamp_of(must(must(pool.receiver("jobs")).receive(no_wait))), 2U);
}

TEST(Channel, RefusesBadNamesAndForeignBlocks) {
  Pool pool = shared_pool();
  EXPECT_FAILS(pool.sender(""), Errc::invalid, "1 to 63");
  EXPECT_FAILS(pool.receiver(std::string(64, 'x')), Errc::invalid, "1 to 63");
  Sender sender = must(pool.sender(std::string(63, 'x')));
  Block block;
  EXPECT_FAILS(sender.send(block, no_wait), Errc::invalid, "empty");
  block = must(shared_pool().allocate(64));
  EXPECT_FAILS(sender.send(block, no_wait), Errc::invalid, "another Pool");
  EXPECT_TRUE(block);
}

TEST(Channel, ReusesTheRoomOfChannelsThatNobodyNeeds) {
  Pool pool = shared_pool(MiB);
  std::vector<Sender> senders;
  while (auto sender = pool.sender(std::to_string(senders.size()))) {
    senders.push_back(std::move(*sender));
  }
  ASSERT_EQ(senders.size(), 16U);
  send_stamped(pool, senders[0], 5);
  senders[0].reset();
  EXPECT_FAILS(pool.sender("new"), Errc::exhausted, "16 channels");
  senders[1].reset();
  EXPECT_FAILS(must(pool.receiver("new", {.senders = 1})).receive(no_wait), Errc::timed_out);
  EXPECT_EQ(stamp_of(must(must(pool.receiver("0")).receive(no_wait))), 5U);
}

TEST(Channel, AnIdleReceiverSleeps) {
  Pool pool = shared_pool();
  const Sender sender = must(pool.sender("idle"));
  Receiver receiver = must(pool.receiver("idle"));
  rusage before{};
  rusage after{};
  ::getrusage(RUSAGE_THREAD, &before);
  const std::clock_t start = std::clock();
  EXPECT_FAILS(receiver.receive(500ms), Errc::timed_out);
  ::getrusage(RUSAGE_THREAD, &after);
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 20);
  EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 20);
}

TEST(Channel, ItsDescriptorIsReadableWhileReceiveHasAnAnswer) {
  Pool pool = shared_pool();
  Receiver receiver = must(pool.receiver("poll", {.senders = 1}));
  const int fd = must(receiver.file_descriptor());
  Child child{[&](Link& link) {
    Pool own = attach_to(pool);
    Sender sender = must(own.sender("poll"));
    for (;;) send_stamped(own, sender, link.receive_value<std::uint64_t>());
  }};
  for (std::uint64_t round = 0; round < 100; ++round) {
    EXPECT_FALSE(is_readable(fd, no_wait));
    child.link().send_value(round);
    child.link().send_value(round);
    for (int each = 0; each < 2; ++each) {
      ASSERT_TRUE(is_readable(fd, long_wait));
      EXPECT_EQ(stamp_of(must(receiver.receive(no_wait))), round);
    }
  }
  child.kill();
  ASSERT_TRUE(is_readable(fd, long_wait));
  EXPECT_FAILS(receiver.receive(no_wait), Errc::gone);
  EXPECT_TRUE(is_readable(fd, no_wait));
}

TEST(Channel, ACheckpointStopsThePoolsThreadsAndLosesNothing) {
  // A sanitizer starts a thread of its own with the first. A joined one is listed a little longer.
  long first = 0;
  std::jthread{[&] { first = ::syscall(SYS_gettid); }}.join();
  ASSERT_TRUE(eventually([&] { return ::syscall(SYS_tgkill, ::getpid(), first, 0) != 0; }));
  const std::size_t threads = thread_count();
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("poll"));
  Receiver receiver = must(pool.receiver("poll"));
  const int fd = must(receiver.file_descriptor());
  ASSERT_FALSE(pool.descriptor().empty());
  for (const Checkpoint step : {Checkpoint::resume, Checkpoint::restart}) {
    EXPECT_GE(thread_count(), threads + 2);
    ASSERT_OK(checkpoint(Checkpoint::prepare));
    EXPECT_TRUE(eventually([&] { return thread_count() <= threads; }));
    send_stamped(pool, sender, 3);
    ASSERT_OK(checkpoint(step));
    ASSERT_TRUE(is_readable(fd, long_wait));
    EXPECT_EQ(stamp_of(must(receiver.receive(no_wait))), 3U);
  }
}

}  // namespace
}  // namespace pinyard::test

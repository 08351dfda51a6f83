// How the ends of a channel wait: interrupts, signals, wake-ups, spinning and poll().
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <thread>

#include <pinyard/process.hpp>

#include "os/socket.hpp"
#include "pool/alloc/core.hpp"
#include "pool/channel/waiting.hpp"
#include "pool/fixtures.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto for_ever = std::chrono::nanoseconds::max();

bool becomes_readable(Receiver& receiver, std::chrono::nanoseconds wait) {
  return os::wait_until_ready(must(receiver.file_descriptor()), POLLIN, Deadline{wait});
}

bool others_fall_asleep() {
  return eventually([] { return awake_thread_count() == 1; });
}

// Both calls wait: one channel is full, and the other is empty.
class Waits : public testing::Test {
 protected:
  Waits() {
    must(full.send_empty(no_wait));
    current = this;
  }
  ~Waits() override { signal_every(0, SIG_IGN); }

  static void signal_every(long microseconds, void (*handler)(int)) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    const itimerval timer{{0, microseconds}, {0, microseconds}};
    ::sigaction(SIGALRM, &action, nullptr);
    ::setitimer(ITIMER_REAL, &timer, nullptr);
  }

  static void interrupt_both(int /*signal*/) {
    current->full.interrupt();
    current->empty.interrupt();
  }

  static inline Waits* current = nullptr;
  Pool pool = shared_pool();
  Sender full = must(pool.sender("full", {.depth = 1}));
  Receiver empty = must(pool.receiver("empty", {.keep_open = true}));
};

TEST_F(Waits, AnInterruptIsKeptForTheNextCallThatWouldWait) {
  for (int count = 0; count < 2; ++count) interrupt_both(0);
  EXPECT_FAILS(full.send_empty(no_wait), Errc::timed_out);
  EXPECT_FAILS(empty.receive(no_wait), Errc::timed_out);
  must(must(pool.sender("empty")).send_empty(no_wait));
  EXPECT_OK(empty.receive(for_ever));
  Block block = stamped(pool, 7);
  EXPECT_FAILS(full.send(block, for_ever), Errc::interrupted);
  EXPECT_EQ(stamp_of(block), 7U);
  EXPECT_FAILS(empty.receive(for_ever), Errc::interrupted);
  EXPECT_FAILS(full.send(block, 1ms), Errc::timed_out);
  EXPECT_FAILS(empty.receive(1ms), Errc::timed_out);
}

TEST_F(Waits, AnInterruptEndsAllWaitsOfItsOwnerAndNoOthers) {
  Sender bystander = must(pool.sender("full", {.depth = 1}));
  std::jthread waits_on{[&] { EXPECT_OK(bystander.send_empty(for_ever)); }};
  std::vector<std::jthread> threads(4);
  std::atomic<int> started = 0;
  for (std::jthread& thread : threads) {
    thread = std::jthread{[&] {
      ++started;
      EXPECT_FAILS(full.send_empty(for_ever), Errc::interrupted);
    }};
  }
  ASSERT_TRUE(eventually([&] { return started == 4; }));
  std::this_thread::sleep_for(20ms);
  ASSERT_TRUE(others_fall_asleep());
  full.interrupt();
  threads.clear();
  EXPECT_FAILS(full.send_empty(1ms), Errc::timed_out);
  EXPECT_OK(must(pool.receiver("full")).receive(no_wait));
}

TEST_F(Waits, ASignalHandlerMayInterruptItsOwnThread) {
  signal_every(200, interrupt_both);
  for (int round = 0; round < 100; ++round) {
    ASSERT_FAILS(full.send_empty(for_ever), Errc::interrupted);
    ASSERT_FAILS(empty.receive(for_ever), Errc::interrupted);
  }
}

TEST_F(Waits, EndByTheClockHoweverManySignalsArrive) {
  signal_every(200, [](int) {});
  const auto start = Clock::now();
  EXPECT_FAILS(full.send_empty(100ms), Errc::timed_out);
  EXPECT_GE(Clock::now() - start, 100ms);
  EXPECT_FAILS(empty.receive(100ms), Errc::timed_out);
  EXPECT_GE(Clock::now() - start, 200ms);
}

// Runs `wait` in many threads, and `feed` once for each wake-up that they need. Fails if they went
// to sleep much more often than that.
void expect_no_herd(const std::function<void()>& wait, const std::function<void()>& feed) {
  constexpr long crowd = 40;
  constexpr long turns = 5;
  std::atomic<long> sleeps = 0;
  std::atomic<long> served = 0;
  const auto start = Clock::now();
  std::vector<std::jthread> threads(crowd);
  for (std::jthread& thread : threads) {
    thread = std::jthread{[&] {
      rusage before{};
      rusage after{};
      ::getrusage(RUSAGE_THREAD, &before);
      for (int turn = 0; turn < turns; ++turn) wait(), ++served;
      ::getrusage(RUSAGE_THREAD, &after);
      sleeps += after.ru_nvcsw - before.ru_nvcsw;
    }};
  }
  for (long fed = 0; fed < crowd * turns; ++fed) {
    do std::this_thread::sleep_for(500us);
    while (served < fed);
    feed();
  }
  threads.clear();
  // Each wait also has two short sleeps, and then four a second. A herd takes 20 for each turn.
  EXPECT_LE(sleeps, crowd * (turns * 8 + (Clock::now() - start) / 250ms));
}

TEST_F(Waits, AFreedCellWakesOneSender) {
  Receiver receiver = must(pool.receiver("full"));
  expect_no_herd([&] { must(full.send_empty(long_wait)); },
                 [&] { must(receiver.receive(long_wait)); });
}

TEST_F(Waits, ABlockWakesOneSharedReceiver) {
  Sender sender = must(pool.sender("jobs"));
  expect_no_herd([&] { must(must(pool.receiver("jobs", {.shared = true})).receive(long_wait)); },
                 [&] { must(sender.send_empty(no_wait)); });
}

TEST_F(Waits, AStoppedSleeperKeepsNothingFromTheOthers) {
  Sender sender = must(pool.sender("jobs"));
  Receiver receiver = must(pool.receiver("full"));
  std::deque<Child> children;
  for (int count = 0; count < 4; ++count) {
    children
        .emplace_back([&](Link& link) {
          Pool own = attach_to(pool);
          Receiver jobs = must(own.receiver("jobs", {.shared = true}));
          Sender results = must(own.sender("full", {.depth = 1}));
          link.signal();
          count % 2 == 0 ? (void)must(jobs.receive(for_ever)) : must(results.send_empty(for_ever));
        })
        .link()
        .await();
  }
  ::kill(children[0].pid(), SIGSTOP);
  ::kill(children[1].pid(), SIGSTOP);
  for (const int stopped : {0, 1}) ::waitpid(children[stopped].pid(), nullptr, WUNTRACED);
  must(sender.send_empty(no_wait));
  must(receiver.receive(no_wait));
  EXPECT_TRUE(children[2].succeeds());
  EXPECT_TRUE(children[3].succeeds());
}

TEST_F(Waits, AskTheKernelAboutADeadSenderOnce) {
  EXPECT_TRUE(in_child([&] {
    Pool own = attach_to(pool);
    Receiver receiver = must(own.receiver("jobs", {.senders = 1}));
    Sender last = must(own.sender("jobs"));
    for (int count = 0; count < 5; ++count) {
      ASSERT_TRUE(in_child([&] {
        const Sender dies = must(attach_to(pool).sender("jobs"));
        ::_exit(0);
      }));
    }
    last.reset();
    EXPECT_FAILS(receiver.receive(no_wait), Errc::gone);
    last = must(own.sender("jobs"));
    EXPECT_FAILS(receiver.receive(no_wait), Errc::timed_out);
    deny_syscalls({SYS_fcntl}, EPERM);  // Whoever is asked about now counts as alive.
    last.reset();
    EXPECT_FAILS(receiver.receive(no_wait), Errc::gone);
  }));
}

class Spinning : public testing::Test {
 protected:
  // In how many of so many waits it spun at all.
  int spins_in(int waits, bool succeeds) {
    int spins = 0;
    for (int wait = 0; wait < waits; ++wait) {
      bool looked = false;
      spinner.spin_until(event, Deadline::never(), 2, [&] { return looked = true, succeeds; });
      spins += looked ? 1 : 0;
    }
    return spins;
  }

  std::unique_ptr<pool::Channel> channel = std::make_unique<pool::Channel>();
  pool::ChannelEvent event = pool::ChannelEvent::arrival(*channel);
  pool::Spinner spinner;
};

TEST_F(Spinning, BecomesRareWhileItIsInVainAndReturnsWhenItPays) {
  EXPECT_LE(spins_in(1000, false), 15);
  EXPECT_GE(spins_in(1000, true), 500);
}

TEST_F(Spinning, BecomesRareWhereEveryThirdSpinIsInVain) {
  int spins = 0;
  for (int wait = 0; wait < 3000; ++wait) spins += spins_in(1, spins % 3 != 0);
  EXPECT_LE(spins, 150);
}

TEST_F(Spinning, NeverHappensOnTheCpuOfTheOtherSide) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(::sched_getcpu(), &one);
  EXPECT_TRUE(in_child([&] {
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    (void)event.prepare_wait();
    event.announce();
    EXPECT_EQ(spins_in(100, true), 0);
  }));
}

TEST_F(Spinning, IsBoundedByASetting) {
  EXPECT_TRUE(in_child([&] {
    EXPECT_FAILS(configure("pool.spin_us=1000000"), Errc::invalid, "10000");
    ASSERT_OK(configure("pool.spin_us=0"));
    EXPECT_EQ(spins_in(100, true), 0);
  }));
}

// Sends from another process, each time that it is asked.
Child start_sender(const Pool& pool, const std::function<void()>& restrict_self) {
  return Child{[&](Link& link) {
    Pool own = attach_to(pool);
    Sender sender = must(own.sender("poll"));
    restrict_self();
    for (;; link.signal()) send_stamped(own, sender, link.receive_value<std::uint64_t>());
  }};
}

void expect_poll_to_follow(Child& sender, Receiver& receiver, std::chrono::nanoseconds wait) {
  for (std::uint64_t round = 0; round < 20; ++round) {
    ASSERT_FAILS(receiver.receive(no_wait), Errc::timed_out);
    ASSERT_FALSE(becomes_readable(receiver, no_wait));
    sender.link().send_value(round);
    sender.link().await();
    ASSERT_TRUE(becomes_readable(receiver, wait));
    ASSERT_EQ(stamp_of(must(receiver.receive(no_wait))), round);
  }
}

TEST(Poll, ASenderMakesTheDescriptorReadableWithNoThreadBetween) {
  Pool pool = shared_pool();
  Child sender = start_sender(pool, [] {});
  for (int life = 0; life < 2 * static_cast<int>(pool::poller_limit); ++life) {
    Receiver receiver = must(pool.receiver("poll"));
    ASSERT_OK(receiver.file_descriptor());
    ASSERT_OK(checkpoint(Checkpoint::prepare));  // stops every thread of the library's
    expect_poll_to_follow(sender, receiver, no_wait);
    ASSERT_OK(checkpoint(Checkpoint::resume));
  }
}

TEST(Poll, WorksForASenderThatCannotReachThePipe) {
  Pool pool = shared_pool();
  Child sender = start_sender(pool, [] { deny_syscalls({SYS_openat}, EACCES); });
  Receiver receiver = must(pool.receiver("poll"));
  expect_poll_to_follow(sender, receiver, long_wait);
}

TEST(Poll, ASenderWritesToNoFileThatTookThePipesNumber) {
  Pool pool = shared_pool();
  Receiver receiver = must(pool.receiver("poll"));
  ASSERT_FALSE(becomes_readable(receiver, no_wait));
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const std::array other{os::Descriptor{ends[0]}, os::Descriptor{ends[1]}};
  pool::core_of(detail::PoolAccess::core(pool)).metadata().channel(0).pollers[0].fd.set(ends[1]);
  must(must(pool.sender("poll")).send_empty(no_wait));
  EXPECT_TRUE(becomes_readable(receiver, long_wait));
  EXPECT_FALSE(os::wait_until_ready(ends[0], POLLIN, Deadline{no_wait}));
}

TEST(Poll, ServesAnyNumberOfSharedReceivers) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("poll"));
  std::vector<Receiver> receivers(pool::poller_limit + 3);
  for (Receiver& receiver : receivers)
    receiver = must(pool.receiver("poll", {.shared = true, .senders = 1}));
  for (Receiver& taker : receivers) {
    for (Receiver& receiver : receivers) {
      ASSERT_FAILS(receiver.receive(no_wait), Errc::timed_out);
      ASSERT_FALSE(becomes_readable(receiver, no_wait));
    }
    must(sender.send_empty(no_wait));
    for (Receiver& receiver : receivers) ASSERT_TRUE(becomes_readable(receiver, long_wait));
    ASSERT_OK(taker.receive(no_wait));
  }
  sender.reset();
  for (Receiver& receiver : receivers) {
    ASSERT_TRUE(eventually([&] {
      return receiver.receive(no_wait).error().code() == Errc::gone &&
             becomes_readable(receiver, no_wait);
    }));
  }
}

}  // namespace
}  // namespace pinyard::test

// Allocating with a wait, and waiting for the lock.
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "pool/fixtures.hpp"
#include "pool/member/pool_lock.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using namespace std::chrono_literals;

std::future<Result<Block>> start_waiting(Pool& pool, std::size_t size) {
  const auto& event = core_of(pool).metadata().header().room_event;
  auto waiter =
      std::async(std::launch::async, [&pool, size] { return pool.allocate(size, 0, long_wait); });
  EXPECT_TRUE(eventually([&] { return event.get() % 2 == 1; }));
  return waiter;
}

TEST(Waiting, IsWokenByEachWayOfFreeing) {
  for (const std::size_t size : {1024UL, 64 * KiB, 2 * MiB}) {
    for (const bool cloned : {false, true}) {
      Pool pool = shared_pool(4 * MiB);
      std::vector<Block> blocks(4 * MiB / size);
      for (Block& block : blocks) block = must(pool.allocate(size));
      if (cloned) blocks.back() = must(blocks.back().clone());
      const auto& event = core_of(pool).metadata().header().room_event;
      auto waiter = start_waiting(pool, size);
      const std::uint32_t asleep = event.get();
      // The waiter may have yet to look; if it has looked, the free must notify it.
      const bool has_looked = core_of(pool).metadata().header().units_owned.get() == 0;
      blocks.pop_back();
      EXPECT_TRUE(!has_looked || event.get() != asleep);
      EXPECT_OK(waiter.get());
    }
  }
}

TEST(Waiting, GetsTheRoomOfAMemberThatDies) {
  Pool pool = shared_pool(4 * MiB);
  Child holder{[&](Link& link) {
    const Block all = must(attach_to(pool).allocate(4 * MiB));
    link.signal();
    link.await();
  }};
  holder.link().await();
  auto waiter = start_waiting(pool, MiB);
  holder.kill();
  EXPECT_OK(waiter.get());
}

TEST(Waiting, SleepsUntilItTimesOut) {
  Pool pool = shared_pool(4 * MiB);
  const Block all = must(pool.allocate(4 * MiB, 0, no_wait));
  EXPECT_FAILS(pool.allocate(64, 0, no_wait), Errc::timed_out, "no room for 64");
  rusage before{};
  rusage after{};
  ::getrusage(RUSAGE_THREAD, &before);
  const Deadline deadline{400ms};
  EXPECT_FAILS(pool.allocate(64, 0, 400ms), Errc::timed_out);
  EXPECT_TRUE(deadline.passed());
  ::getrusage(RUSAGE_THREAD, &after);
  EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 8);
}

TEST(Waiting, RefusesAtOnceWhatCanNeverFit) {
  Pool pool = shared_pool(4 * MiB);
  constexpr auto forever = std::chrono::nanoseconds::max();
  EXPECT_FAILS(pool.allocate(4 * MiB + 1, 0, forever), Errc::exhausted);
  EXPECT_FAILS(pool.allocate(0, 0, forever), Errc::invalid);
  EXPECT_FAILS(Pool{}.allocate(1, 0, forever), Errc::invalid, "empty");
  Pool askew = must(Pool::over(must(pool.extent().slice(4096, MiB))));
  EXPECT_FAILS(askew.allocate(MiB, 8192, forever), Errc::exhausted, "even when it is empty");
}

TEST(Waiting, AnInterruptEndsTheWaitsOrElseTheNext) {
  Pool pool = shared_pool(4 * MiB);
  pool.interrupt();
  const Block all = must(pool.allocate(4 * MiB, 0, long_wait));
  EXPECT_FAILS(pool.allocate(64, 0, long_wait), Errc::interrupted);
  EXPECT_FAILS(pool.allocate(64, 0, 1ms), Errc::timed_out);
  pool.interrupt();
  EXPECT_FAILS(pool.allocate(64, 0, long_wait), Errc::interrupted);

  static Pool* interrupted = nullptr;
  interrupted = &pool;
  const auto old_handler = std::signal(SIGUSR1, [](int) { interrupted->interrupt(); });
  auto waiter = start_waiting(pool, 64);
  ::raise(SIGUSR1);
  EXPECT_FAILS(waiter.get(), Errc::interrupted);
  std::signal(SIGUSR1, old_handler);
}

TEST(Waiting, EndsInTimeBehindAStoppedHolderOfTheLock) {
  Pool pool = shared_pool(4 * MiB);
  Pool other = attach_to(pool);
  const Block block = must(pool.allocate(64));
  pool::PoolLock lock{core_of(other).membership()};
  must(lock.acquire());
  EXPECT_FAILS(block.clone(1ms), Errc::timed_out, "lock");
  EXPECT_FAILS(pool.allocate(2 * MiB, 0, no_wait), Errc::timed_out, "lock");
  EXPECT_FAILS(pool.allocate(2 * MiB, 0, 1ms), Errc::timed_out, "lock");
  pool.interrupt();
  EXPECT_FAILS(pool.allocate(2 * MiB, 0, long_wait), Errc::interrupted);
}

TEST(PoolLock, IsWaitedForByTheClockHoweverManySignalsArrive) {
  EXPECT_TRUE(in_child([] {
    Pool pool = shared_pool();
    pool::PoolLock held{core_of(pool).membership()};
    must(held.acquire());
    std::signal(SIGALRM, [](int) {});
    const itimerval often{{0, 200}, {0, 200}};
    ::setitimer(ITIMER_REAL, &often, nullptr);
    const Deadline deadline{200ms};
    EXPECT_FALSE(pool::PoolLock{core_of(pool).membership()}.acquire_within(200ms));
    EXPECT_TRUE(deadline.passed());
    const itimerval never{};
    ::setitimer(ITIMER_REAL, &never, nullptr);
  }));
}

TEST(PoolLock, IsHandedToAWaiterThatStarves) {
  Pool pool = shared_pool();
  const pool::Membership& membership = core_of(pool).membership();
  const pool::Header& header = membership.metadata.header();
  std::atomic<bool> served = false;
  std::optional<pool::PoolLock> held{membership};
  must(held->acquire());
  const std::jthread waiter{[&] {
    pool::PoolLock lock{membership};
    must(lock.acquire());
    served = true;
  }};
  ASSERT_TRUE(eventually([&] { return header.lock_starves.get() != 0; }));
  // The waiter is passed over only if it is between two sleeps, or gets no CPU for a millisecond.
  int turns = 0;
  for (; !served.load(); ++turns) {
    std::this_thread::sleep_for(2ms);
    held.emplace(membership);
    must(held->acquire());
  }
  held.reset();
  EXPECT_LT(turns, 20);
}

}  // namespace
}  // namespace pinyard::test

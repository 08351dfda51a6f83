// exit() in a signal handler runs destructors on top of whatever call it has interrupted.
#include <malloc.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include <pinyard/cache.hpp>

#include "pool/fixtures.hpp"
#include "pool/member/pool_lock.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::test {
namespace {

struct RegistrarDouble {
  using Key = int;
  Result<Key> pin(const PinRequest&) { return 0; }
  void unpin(Key) {}
};

// What a program has in static storage.
struct Statics {
  Pool pool;
  Sender sender = must(pool.sender("loop", {.when_full = WhenFull::drop_oldest}));
  Receiver receiver = must(pool.receiver("loop"));
  Block block = must(pool.allocate(64));
  Cache<int> cache = must(make_cache(RegistrarDouble{}, {.watch = Watch::manual}));
  std::array<std::byte, 64> bytes = {};
  Registration<int> held = must(cache.acquire(bytes, Access::all, {.keep = Keep::while_held}));
};
Statics* statics = nullptr;

// The test framework's own exit handlers do not run. SIGALRM ends a hang.
void end_statics_on(int signal, const Pool& pool) {
  statics = new Statics{attach_to(pool)};
  ::alarm(20);
  std::atexit([] {
    statics->~Statics();
    ::_exit(0);
  });
  std::signal(signal, [](int) { std::exit(1); });  // NOLINT(bugprone-signal-handler)
}

TEST(ExitInAHandler, DoesNotWaitForItsOwnThread) {
  if (under_tsan) GTEST_SKIP() << "TSan reports each call that is unsafe in a signal handler";
  Pool pool = shared_pool();
  for (const bool holds_lock : {false, true}) {
    EXPECT_TRUE(in_child([&] {
      end_statics_on(SIGTERM, pool);
      statics->block.reset();
      std::optional<pool::PoolLock> lock;
      if (holds_lock) {
        must(lock.emplace(core_of(statics->pool).membership()).acquire());
      } else {
        ASSERT_TRUE(pool::find_cache(core_of(statics->pool))->slot->enter(1, false));
      }
      ::raise(SIGTERM);
    }));
  }
  must(pool.reclaim());
  EXPECT_TRUE(is_whole(pool));
}

TEST(ExitInAHandler, DoesNotWaitForAMutexOfTheInterruptedCall) {
  if (under_tsan) GTEST_SKIP() << "TSan calls handlers itself, without the kernel's frame";
  Pool pool = shared_pool();
  EXPECT_TRUE(in_child([&] {
    end_statics_on(SIGTERM, pool);
    const Lock lock{pool::registry().lookup};
    ::raise(SIGTERM);
  }));
}

TEST(ExitInAHandler, IsNotAssumedOfAChildThatWasForkedInOne) {
  if (under_tsan) GTEST_SKIP() << "TSan reports each call that is unsafe in a signal handler";
  static bool has_left = false;
  const auto old_handler = std::signal(SIGUSR1, [](int) {
    has_left = in_child([] {  // NOLINT(bugprone-signal-handler)
      const Pool pool = shared_pool();
      attach_to(pool).reset();
      EXPECT_EQ(pool.stats().members, 1U);
    });
  });
  ::raise(SIGUSR1);
  std::signal(SIGUSR1, old_handler);
  EXPECT_TRUE(has_left);
}

TEST(ExitInAHandler, FreesNothingOnTopOfAnInterruptedMalloc) {
  if (under_sanitizer) GTEST_SKIP() << "the sanitizer has an allocator of its own";
  Pool pool = shared_pool();
  EXPECT_TRUE(in_child([&] {
    statics = new Statics{attach_to(pool)};
    std::atexit([] {
      const std::size_t before = ::mallinfo2().uordblks;
      statics->sender.reset();
      statics->receiver.reset();
      ::_exit(::mallinfo2().uordblks == before ? 0 : 1);
    });
    std::signal(SIGUSR1, [](int) { std::exit(1); });  // NOLINT(bugprone-signal-handler)
    ::raise(SIGUSR1);
  }));
}

TEST(ExitInAHandler, EndsTheProcessWhereverTheSignalLands) {
  if (under_sanitizer) GTEST_SKIP() << "the sanitizer's allocator cannot be entered twice";
  Pool pool = shared_pool();
  for (int round = 0; round < 60; ++round) {
    ASSERT_TRUE(in_child([&] {
      end_statics_on(SIGPROF, pool);
      const auto work = [&] {
        Block block = must(statics->pool.allocate(round % 2 == 0 ? 64 : MiB + 1));
        if (round % 3 == 1) {
          must(statics->cache.acquire(block.buffer(), Access::all));
          statics->cache.evict();
        }
        if (round % 3 != 0) return;
        must(statics->sender.send(block, no_wait));
        must(statics->receiver.receive(no_wait));
      };
      for (int turn = 0; turn < 100; ++turn) work();
      const itimerval soon{{}, {0, 100}};
      ::setitimer(ITIMER_PROF, &soon, nullptr);
      for (;;) work();
    })) << "round "
        << round;
    ASSERT_OK(pool.check());
  }
}

}  // namespace
}  // namespace pinyard::test

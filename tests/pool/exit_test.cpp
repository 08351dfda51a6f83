// exit() in a signal handler runs destructors on top of whatever call it has interrupted.
#include <malloc.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include <pinyard/cache.hpp>
#include <pinyard/share.hpp>

#include "pool/fixtures.hpp"
#include "pool/member/pool_lock.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::test {
namespace {

std::atomic<int> unpins = 0;

struct RegistrarDouble {
  using Key = int;
  Result<Key> pin(const PinRequest&) { return 0; }
  void unpin(Key) { ++unpins; }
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

// With SA_NODEFER, so that the signal mask does not show the handler.
void exit_in_handler() {
  struct sigaction action = {};
  action.sa_handler = [](int) { std::exit(1); };
  action.sa_flags = SA_NODEFER;
  ::sigaction(SIGUSR1, &action, nullptr);
  ::alarm(20);
  ::raise(SIGUSR1);
}

// The interrupted code may hold the registrar's lock, inside a call of pinyard's or outside.
TEST(ExitInAHandler, CallsNoRegistrarOnAnyThread) {
  if (under_tsan) GTEST_SKIP() << "TSan calls handlers itself, without the kernel's frame";
  Pool pool = shared_pool();
  enum class Thread { main, that_has_released, that_is_new };
  for (const Thread thread : {Thread::main, Thread::that_has_released, Thread::that_is_new}) {
    EXPECT_TRUE(in_child([&] {
      statics = new Statics{attach_to(pool)};
      const auto acquire = [](Keep keep) {
        return must(statics->cache.acquire(statics->block.buffer(), Access::all, {.keep = keep}));
      };
      static Registration<int> bypassing = acquire(Keep::bypass);
      acquire(Keep::cached);
      static Registration<int> invalidated = acquire(Keep::cached);
      statics->cache.invalidate(statics->block.buffer());
      std::atexit([] {
        const int before = unpins;
        bypassing.reset();
        invalidated.reset();
        statics->~Statics();
        ::_exit(unpins == before ? 0 : 1);
      });
      if (thread == Thread::main) exit_in_handler();
      std::thread{[&] {
        for (int turn = 0; thread == Thread::that_has_released && turn < 2; ++turn) {
          const int before = unpins;
          acquire(Keep::bypass);
          if (unpins != before + 1) ::_exit(2);
        }
        exit_in_handler();
      }}.join();
    })) << "thread "
        << static_cast<int>(thread);
  }
}

// mallinfo2() does not see a free that goes to the thread's own bins, so these are filled first.
std::size_t heap_in_use() {
  for (std::size_t size = 24; size <= 1032; size += 16) {
    std::array<void* volatile, 8> chunks = {};
    for (auto& chunk : chunks) chunk = std::malloc(size);
    for (auto& chunk : chunks) std::free(chunk);
  }
  return ::mallinfo2().uordblks;
}

TEST(ExitInAHandler, FreesNothingOnTopOfAnInterruptedMalloc) {
  if (under_sanitizer) GTEST_SKIP() << "the sanitizer has an allocator of its own";
  Pool pool = shared_pool();
  EXPECT_TRUE(in_child([&] {
    statics = new Statics{attach_to(pool)};
    static Endpoint endpoint = must(Endpoint::create({.mechanisms = "relay"}));
    static Export loan = must(endpoint.share(statics->bytes, Access::remote_read));
    static Pool own = must(Pool::create({.size = 16 * MiB}));
    static std::array<Block, 2048> blocks;  // more than a thread keeps once they are free
    for (Block& block : blocks) block = must(own.allocate(4 * KiB));
    std::atexit([] {
      const std::size_t before = heap_in_use();
      for (Block& block : blocks) block.reset();
      loan.reset();
      endpoint.reset();
      statics->~Statics();
      ::_exit(::mallinfo2().uordblks == before ? 0 : 1);
    });
    exit_in_handler();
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

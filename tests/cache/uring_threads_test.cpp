// io_uring as storage engines use it: a ring for each thread, over one pool. On the real kernel,
// and in the guest.
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <latch>
#include <thread>

#include <pinyard/registrars/uring_buffers.hpp>

#include "base/sanitizers.hpp"
#include "cache/ring.hpp"

namespace pinyard::test {
namespace {

constexpr unsigned one_thread = 1U << 12U | 1U << 13U;  // SINGLE_ISSUER and DEFER_TASKRUN

class SingleIssuer : public Uring {
 protected:
  void SetUp() override {
    if (Ring{one_thread}.status() != 0) GTEST_SKIP() << "there are no single-issuer rings here";
  }

  static void with_ring(const std::function<void(Ring&)>& body) {
    as_ordinary_user([&](Ring& /*plain*/) {
      Ring ring{one_thread};
      body(ring);
    });
  }

  // A finished read keeps its buffer pinned until the kernel frees the request, which it may leave
  // for the next time that the ring's thread asks for completions.
  static bool comes_to_pin(Ring& ring, std::size_t bytes) {
    return eventually([&] {
      io_uring_get_events(&ring.native());
      return status_bytes("VmPin") == bytes;
    });
  }

  static void remap(const os::Mapping& memory) {
    ASSERT_NE(mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              MAP_FAILED);
  }
};

TEST_F(SingleIssuer, ReadsLandInTheCurrentPagesAndDeadOnesGoAtTheNextCall) {
  with_ring([](Ring& ring) {
    auto cache = ring.cache(2, {});
    const auto memory = map_pages(4);
    for (int round = 0; round < 10; ++round) {
      EXPECT_TRUE(ring.reads_into(whole(memory), hold(cache, whole(memory)).key()));
      EXPECT_TRUE(ring.reads_into(whole(memory), hold(cache, whole(memory)).key()));
      remap(memory);
    }
    EXPECT_EQ(cache.evict(0), 0U);
    EXPECT_TRUE(comes_to_pin(ring, 0));
    EXPECT_EQ(cache.stats().misses, 10U);
  });
}

TEST_F(SingleIssuer, AnotherThreadsUnpinWaitsForTheRingsThread) {
  with_ring([](Ring& ring) {
    auto cache = ring.cache(2);
    const auto memory = map_pages(3);
    const auto release_elsewhere = [&] {
      auto first = hold(cache, part(memory, 0, 1), Access::none, {Keep::bypass});
      auto second = hold(cache, part(memory, 1, 1), Access::none, {Keep::bypass});
      std::thread{[&] {
        first.reset();
        second.reset();
        cache.evict();
      }}.join();
      EXPECT_GE(status_bytes("VmPin"), 2 * page);
    };
    release_elsewhere();
    cache.evict(0);
    EXPECT_TRUE(nothing_is_pinned());
    release_elsewhere();
    EXPECT_TRUE(ring.reads_into(part(memory, 2, 1), hold(cache, part(memory, 2, 1)).key()));
    EXPECT_TRUE(comes_to_pin(ring, page));
  });
}

TEST_F(SingleIssuer, AHitOnTheRingsThreadUnpinsWhatDiedOnAnother) {
  with_ring([](Ring& ring) {
    auto cache = ring.cache(2);
    const auto memory = map_pages(2);
    const Buffer hot = part(memory, 0, 1);
    const Buffer dying = part(memory, 1, 1);
    hold_by_hit(cache, hot);
    for (int way = 0; way < 4; ++way) {
      auto held = hold(cache, dying, Access::none, {way == 0 ? Keep::bypass : Keep::cached});
      std::thread{[&] {
        held.reset();
        if (way == 1) cache.invalidate(dying);
        if (way >= 2) pages_lost(Range::of(dying).pointer(), page);
        if (way != 3) use(cache, hot);
      }}.join();
      EXPECT_EQ(status_bytes("VmPin"), 2 * page);
      use(cache, hot);
      EXPECT_TRUE(comes_to_pin(ring, page)) << way;
    }
  });
}

TEST_F(SingleIssuer, AnotherThreadMayHitButNotMiss) {
  with_ring([](Ring& ring) {
    auto cache = ring.cache(2);
    const auto memory = map_pages(2);
    use(cache, part(memory, 0, 1));
    std::thread{[&] {
      EXPECT_OK(cache.acquire(part(memory, 0, 1), Access::none));
      EXPECT_FAILS(cache.acquire(part(memory, 1, 1), Access::none), Errc::denied, "own thread");
    }}.join();
    EXPECT_OK(cache.acquire(part(memory, 1, 1), Access::none));
  });
}

TEST_F(Uring, APoolOfMoreThanAGibibyteIsRegisteredOnceAndOutlastsAFork) {
  struct sysinfo machine {};
  if (under_sanitizer || geteuid() != 0 || sysinfo(&machine) != 0 ||
      machine.totalram * machine.mem_unit < 4 * GiB) {
    GTEST_SKIP() << "it pins 1 GiB, which takes root, 4 GiB of memory and no sanitizer";
  }
  Ring ring;
  auto cache = ring.cache(8, {});
  const Pool pool = must(Pool::create({.size = GiB + 32 * MiB, .shared = true}));
  use(cache, pool.extent(), Access::local_write);
  const std::uint64_t misses = cache.stats().misses;
  EXPECT_TRUE(in_child([] {}));
  for (const std::size_t offset : {std::size_t{0}, GiB - MiB, GiB - 5000, GiB, GiB + 31 * MiB}) {
    const Buffer block = must(pool.extent().slice(offset, MiB));
    EXPECT_TRUE(ring.reads_into(block, hold(cache, block, Access::local_write).key())) << offset;
  }
  EXPECT_EQ(cache.stats().misses, misses);
}

class SharedBuffers : public SingleIssuer {
 protected:
  void SetUp() override {
    SingleIssuer::SetUp();
    if (IsSkipped() || io_uring_clones_buffers()) return;
    EXPECT_FAILS(UringBuffers::create(std::span<const Pool* const>{}), Errc::unsupported,
                 "Linux 6.12");
    GTEST_SKIP() << "this kernel cannot clone buffers";
  }
};

TEST_F(SharedBuffers, FourRingsAreChargedForThePoolOnce) {
  const auto body = [](Ring& /*unused*/) {
    Pool pool = must(Pool::create({.size = 3 * MiB, .shared = true}));
    UringBuffers buffers = must(UringBuffers::create(pool, 8));
    const std::size_t pinned = status_bytes("VmPin");
    EXPECT_GE(pinned, 3 * MiB);
    std::latch all_have_read{4};
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread{[&] {
        Ring ring{one_thread};
        auto cache = must(make_cache(must(buffers.registrar_for(ring.native()))));
        use(cache, pool.extent(), Access::local_write);
        const Block block = must(pool.allocate(100'000));
        EXPECT_TRUE(ring.reads_into(block.buffer(), use(cache, block.buffer())));
        all_have_read.arrive_and_wait();
        EXPECT_EQ(status_bytes("VmPin"), pinned);
      }};
    }
    threads.clear();
    buffers.reset();
    EXPECT_TRUE(nothing_is_pinned());
  };
  as_ordinary_user(body, 8 * MiB);
}

TEST_F(SharedBuffers, OtherMemoryTakesTheOtherSlotsAndEvictionSparesThePools) {
  with_ring([](Ring& ring) {
    const Pool first = must(Pool::create({.size = 256 * KiB}));
    const Pool second = must(Pool::create({.size = 256 * KiB}));
    auto cache = must(make_cache(must(
        must(UringBuffers::create(std::array{&first, &second}, 3)).registrar_for(ring.native()))));
    const auto memory = map_pages(2);
    for (const Buffer buffer : {first.extent(), part(memory, 0, 1), second.extent(),
                                part(memory, 1, 1), first.extent(), second.extent()}) {
      EXPECT_TRUE(ring.reads_into(buffer, hold(cache, buffer).key()));
      cache.evict();
    }
  });
}

TEST_F(SharedBuffers, MemoryWhereAPoolWasIsPinnedAnew) {
  with_ring([](Ring& ring) {
    Pool pool = must(Pool::create({.size = 256 * KiB}));
    const UringBuffers buffers = must(UringBuffers::create(pool, 2));
    auto cache = must(make_cache(must(buffers.registrar_for(ring.native()))));
    EXPECT_FAILS(buffers.registrar_for(ring.native()), Errc::busy);
    const Buffer place = must(pool.extent().slice(0, page));
    use(cache, place);
    pool.reset();
    ASSERT_NE(mmap(Range::of(place).pointer(), page, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
              MAP_FAILED);
    EXPECT_TRUE(ring.reads_into(place, hold(cache, place).key()));
  });
}

}  // namespace
}  // namespace pinyard::test

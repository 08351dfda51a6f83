// Telling a process that bypasses libc from one that does not: only the first pays for its hits.
#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdlib>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include <pinyard/process.hpp>

#include "base/log.hpp"
#include "watch/fixture.hpp"
#include "watch/state.hpp"
#include "watch/watch.hpp"

namespace pinyard::test {
namespace {

bool hits_ask_the_kernel() {
  watch::catch_up();
  return (watch::State::existing()->events.gate() & watch::shut::raw_calls) != 0;
}

class RawCalls : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_HOOKS();
    SKIP_WITHOUT_USERFAULTFD();
  }
};

TEST_F(RawCalls, TheVeryFirstUnmapCannotBeOvertaken) {
  for (int process = 0; process < 20; ++process) {
    ASSERT_TRUE(in_child([] {
      auto cache = snapshot_cache();
      const Bytes page = map(Via::instruction, pages(1));
      ASSERT_TRUE(caches_afresh(cache, page.data()));
      EXPECT_TRUE(hits_ask_the_kernel());
      const std::jthread rival{[&] {
        while (call(Via::instruction, SYS_mmap, page.data(), std::ssize(page), read_write,
                    private_anonymous | MAP_FIXED_NOREPLACE, -1) < 0) {
          std::this_thread::yield();
        }
        EXPECT_TRUE(caches_afresh(cache, page.data()));
      }};
      unmap(Via::instruction, page);
    }));
  }
}

TEST_F(RawCalls, AMapIsNoticedWhereLibcHadMappedBefore) {
  auto cache = snapshot_cache();
  const Plot plot{pages(1)};
  ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  unmap(Via::libc, plot.bytes());
  refill(plot.bytes());
  ASSERT_FALSE(hits_ask_the_kernel());
  EXPECT_TRUE(caches_afresh(cache, plot.bytes().data()));
  EXPECT_TRUE(hits_ask_the_kernel());
}

// The watcher's own trials leave holes, and the stack has room below it.
TEST_F(RawCalls, NoFreeAddressCountsAsLibcs) {
  auto cache = snapshot_cache();
  ASSERT_TRUE(follows_an_unmap(cache));
  const watch::LibcMappings& libc = watch::State::existing()->events.libc_mappings();
  for (int hole = 0; hole < 200; ++hole) {
    const Bytes page = map(Via::instruction, pages(1));
    ASSERT_FALSE(libc.contains(Range::of(page.data(), page.size()))) << hole;
  }
  const auto stack = align_down(reinterpret_cast<std::uintptr_t>(&cache), pages(1));
  EXPECT_FALSE(libc.contains(Range::of(stack - 16 * MiB, pages(1))));
}

TEST_F(RawCalls, AnUnmapOfOlderMemoryIsNoticedAndLoggedOnce) {
  static std::string logged;
  ASSERT_OK(configure("log.level=warning"));
  log::set_sink([](log::Level, const char* line, void*) { logged += line; }, nullptr);
  const Bytes page = map(Via::instruction, pages(1));
  auto cache = snapshot_cache();
  ASSERT_TRUE(caches_afresh(cache, page.data()));
  ASSERT_FALSE(hits_ask_the_kernel());
  unmap(Via::instruction, page);
  EXPECT_TRUE(eventually(hits_ask_the_kernel));
  EXPECT_TRUE(follows_an_unmap(cache));
  EXPECT_NE(logged.find("without libc"), std::string::npos);
  EXPECT_EQ(logged.find("without libc"), logged.rfind("without libc"));
}

TEST_F(RawCalls, ThoseThatTouchNoCachedMemoryCostNothing) {
  auto cache = snapshot_cache();
  ASSERT_TRUE(follows_an_unmap(cache));
  unmap(Via::instruction, map(Via::instruction, pages(1)));
  EXPECT_TRUE(follows_an_unmap(cache));
  EXPECT_FALSE(hits_ask_the_kernel());
}

TEST_F(RawCalls, WhatTheKernelAndTheLoaderMapIsNotTakenForOne) {
  auto cache = snapshot_cache();
  ASSERT_TRUE(follows_an_unmap(cache));
  const auto cache_a_page_of = [&](void* block, std::size_t size) {
    EXPECT_TRUE(caches_afresh(cache, whole_pages_in(block, size).data()));
  };
  cache_a_page_of(std::memset(alloca(2 * MiB), 1, 2 * MiB), 2 * MiB);
  EXPECT_FALSE(hits_ask_the_kernel()) << "a stack that has grown";

  void* const old_break = sbrk(static_cast<long>(pages(4)));
  cache_a_page_of(old_break, pages(4));
  void* const new_break = sbrk(0);
  call(Via::instruction, SYS_brk, old_break);
  call(Via::instruction, SYS_brk, new_break);
  cache_a_page_of(old_break, pages(4));
  EXPECT_FALSE(hits_ask_the_kernel()) << "the heap, whoever moves the break";

  void* const module = dlopen(ZEROES_MODULE, RTLD_NOW);
  ASSERT_NE(module, nullptr);
  cache_a_page_of(static_cast<std::byte*>(dlsym(module, "zeroes")) + pages(1), pages(2));
  dlclose(module);
  EXPECT_TRUE(follows_an_unmap(cache));
  EXPECT_FALSE(hits_ask_the_kernel()) << "a library's .bss";
}

// Neighbouring buffers merge, so each thread also unmaps pages that another has had watched.
TEST_F(RawCalls, ThreadsThatUseLibcAreNeverTakenForOne) {
  mallopt(M_MMAP_THRESHOLD, 128 * KiB);
  auto cache = snapshot_cache();
  const Plot kept{pages(200)};
  for (std::size_t page = 0; page < 200; page += 2) {
    ASSERT_EQ(mprotect(&kept.bytes()[pages(page + 1)], pages(1), PROT_NONE), 0);
    ASSERT_TRUE(caches_afresh(cache, &kept.bytes()[pages(page)]));
  }
  const auto churn = [&](unsigned seed) {
    std::minstd_rand random{seed};
    for (int round = 0; round < 2000; ++round) {
      void* block = nullptr;
      for (int step = 0; step < 2; ++step) {
        const std::size_t size = (1 + random() % 24) * 96 * KiB;
        void* const resized = std::realloc(block, size);
        if (resized == nullptr) std::abort();
        block = resized;
        if (random() % 2 != 0) continue;
        std::byte* const page = whole_pages_in(block, size).last(pages(1)).data();
        EXPECT_OK(cache.acquire({page, 1}, Access::none));
        cache.find({page, 1}, Access::none);
      }
      std::free(block);
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (const unsigned seed : {1U, 2U, 3U}) threads.emplace_back(churn, seed);
    churn(4);
  }
  EXPECT_FALSE(hits_ask_the_kernel());
}

TEST(LibcMappings, AgreeWithAListOfTheCallsAcrossEveryBorder) {
  watch::LibcMappings mappings;
  constexpr std::uintptr_t base = 4096 * GiB;
  EXPECT_TRUE(mappings.contains(Range::of(base, 4096))) << "nothing is known yet";
  mappings.take_stock();
  mappings.remove(Range::of(base, 4 * GiB));  // a sanitizer maps these addresses

  std::vector<std::uintptr_t> borders;
  for (std::uintptr_t leaf = 0; leaf < 4; ++leaf) {
    for (const std::size_t offset : {0 * KiB, 4 * KiB, 252 * KiB, 256 * KiB, GiB - 4 * KiB}) {
      borders.push_back(base + leaf * GiB + offset);
    }
  }
  std::vector<bool> mapped(borders.size() - 1);
  std::minstd_rand random{1};
  for (int round = 0; round < 1000; ++round) {
    const std::size_t first = random() % mapped.size();
    const std::size_t end = first + 1 + random() % (mapped.size() - first);
    const Range range{borders[first], borders[end]};
    const auto from = mapped.begin() + static_cast<long>(first);
    const auto to = mapped.begin() + static_cast<long>(end);
    ASSERT_EQ(mappings.contains(range), std::find(from, to, false) == to) << round;
    const bool maps = random() % 3 != 0;
    maps ? mappings.add(range) : mappings.remove(range);
    std::fill(from, to, maps);
  }
}

TEST(LibcMappings, CountWhatTheyHaveNoRoomForAsLibcs) {
  watch::LibcMappings mappings;
  mappings.take_stock();
  for (std::uintptr_t leaf = 4096; leaf < 5000; ++leaf) {
    mappings.add(Range::of(leaf * GiB, 8 * KiB));
    mappings.remove(Range::of(leaf * GiB, 4 * KiB));
    ASSERT_TRUE(mappings.contains(Range::of(leaf * GiB + 4 * KiB, 4 * KiB)));
  }
}

}  // namespace
}  // namespace pinyard::test

#include <dlfcn.h>
#include <malloc.h>

#include <cstring>
#include <random>
#include <thread>

#include "guest.hpp"

namespace pinyard::test {
namespace {

TEST(Malloc, OnlyLargeBlocksAreShared) {
  EXPECT_FALSE(is_shared(Heaped{64 * KiB - 1}.data()));
  EXPECT_TRUE(is_shared(Heaped{64 * KiB}.data()));
  EXPECT_TRUE(is_shared(Heaped{GiB}.data()));
}

TEST(Malloc, TheThresholdIsASetting) {
  if (!is_restarted([] { ::setenv("PINYARD_HEAP_MIN_SIZE", "1M", 1); })) return;
  EXPECT_FALSE(is_shared(Heaped{MiB - 1}.data()));
  EXPECT_TRUE(is_shared(Heaped{MiB}.data()));
}

void expect_aligned(void* made, std::size_t alignment, std::size_t size) {
  const Heaped block{made, size};
  ASSERT_NE(made, nullptr);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(made) % alignment, 0U);
  EXPECT_EQ(is_shared(made), size >= 64 * KiB && alignment <= 2 * MiB);
  ASSERT_GE(::malloc_usable_size(made), size);
  std::memset(made, 1, ::malloc_usable_size(made));
}

void try_the_aligned_calls() {
  for (const std::size_t size : {std::size_t{100}, 100 * KiB}) {
    for (const std::size_t alignment : {std::size_t{8}, 4 * KiB, 2 * MiB, 16 * MiB}) {
      void* block = nullptr;
      ASSERT_EQ(::posix_memalign(&block, alignment, size), 0);
      expect_aligned(block, alignment, size);
      expect_aligned(::memalign(alignment, size), alignment, size);
      expect_aligned(::aligned_alloc(alignment, size), alignment, size);
    }
  }
  expect_aligned(::valloc(MiB), os::page_size(), MiB);
  expect_aligned(::pvalloc(MiB + 1), os::page_size(), MiB + os::page_size());
  void* block = nullptr;
  EXPECT_EQ(::posix_memalign(&block, 24, MiB), EINVAL);
  EXPECT_EQ(::posix_memalign(&block, 4, MiB), EINVAL);
}

void try_realloc_across_the_threshold() {
  Heaped block = Heaped::filled(100, 1);
  for (const std::size_t size : {60 * KiB, 70 * KiB, 5 * MiB, 80 * KiB, 200 * MiB, 10 * KiB, MiB}) {
    const Heaped neighbour{100 * KiB};
    const std::size_t kept = std::min({size, block.bytes().size(), 8 * MiB});
    ASSERT_TRUE(block.resize(size));
    EXPECT_TRUE(has_pattern(block.bytes().first(kept), 1)) << size;
    EXPECT_EQ(is_shared(block.data()), size >= 64 * KiB) << size;
    fill_pattern(block.bytes().first(std::min(size, 8 * MiB)), 1);
  }
}

void try_new_and_delete() {
  const auto checked = [](void* block) {
    EXPECT_TRUE(is_shared(block));
    return block;
  };
  constexpr std::align_val_t wide{64 * KiB};
  ::operator delete(checked(::operator new(MiB)));
  ::operator delete(checked(::operator new(MiB)), MiB);
  ::operator delete[](checked(::operator new[](MiB)), MiB);
  ::operator delete(checked(::operator new(MiB, std::nothrow)), std::nothrow);
  ::operator delete(checked(::operator new(MiB, wide)), MiB, wide);
  ::operator delete[](checked(::operator new[](MiB, wide, std::nothrow)), wide);
  ::operator delete(::operator new(64, wide), 64, wide);
  ::operator delete(::operator new(64), 64);
  EXPECT_THROW(::operator delete(::operator new(1ULL << 60U)), std::bad_alloc);
  EXPECT_EQ(::operator new[](1ULL << 60U, std::nothrow), nullptr);
}

TEST(Malloc, AlignedCalls) { try_the_aligned_calls(); }
TEST(Malloc, ReallocCrossesTheThresholdBothWays) { try_realloc_across_the_threshold(); }
TEST(Malloc, NewAndDelete) { try_new_and_delete(); }

class OverAllocator : public testing::TestWithParam<const char*> {};

TEST_P(OverAllocator, EveryCallFindsItsOwner) {
  const char* const library = GetParam();
  if (!run_program({"env", std::string{"LD_PRELOAD="} + library, "true"}).err.empty()) {
    GTEST_SKIP() << library << " is not installed";
  }
  if (!is_restarted([library] { ::setenv("LD_PRELOAD", library, 1); })) return;
  ASSERT_NE(::dlopen(library, RTLD_NOW | RTLD_NOLOAD), nullptr);
  try_the_aligned_calls();
  try_realloc_across_the_threshold();
  if (std::string_view{library}.starts_with("libjemalloc"))
    try_new_and_delete();  // mimalloc aborts
  const Heaped block = Heaped::filled(MiB, 1);
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(has_pattern(block.bytes(), 1)); }));
}

INSTANTIATE_TEST_SUITE_P(Malloc, OverAllocator,
                         testing::Values("libjemalloc.so.2", "libmimalloc.so"));

TEST(Malloc, AbsurdRequestsAreRefused) {
  Heaped block = Heaped::filled(MiB, 1);
  volatile std::size_t most = SIZE_MAX;
  for (const std::size_t size : {std::size_t{1} << 50U, most / 2, most - 4096, most + 0}) {
    errno = 0;
    EXPECT_EQ(Heaped{size}.data(), nullptr);
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_EQ(std::calloc(size, 1), nullptr);
    EXPECT_EQ(std::calloc(size, 1 << 20), nullptr);
    EXPECT_EQ(::reallocarray(nullptr, size, 1 << 20), nullptr);
    EXPECT_EQ(::pvalloc(size), nullptr);
    EXPECT_FALSE(block.resize(size));
  }
  EXPECT_TRUE(has_pattern(block.bytes(), 1));
}

TEST(Malloc, MoreThanTheMachineHasIsAnsweredAsTheKernelWould) {
  const std::size_t size = 8 * os::page_size() * ::sysconf(_SC_PHYS_PAGES);
  EXPECT_EQ(Heaped{size}.data() != nullptr, static_cast<bool>(os::Mapping::create({.size = size})));
}

TEST(Malloc, CallocZeroesWhatWasUsed) {
  for (const std::size_t size : {100 * KiB, 3 * MiB, 3 * MiB, 3 * MiB, 40 * MiB}) {
    Heaped::filled(size, 1).reset();
    EXPECT_TRUE(is_zeroes(Heaped{std::calloc(1, size), size}.bytes()));
  }
}

TEST(Malloc, ABlockIsSparseUntilTouchedEvenWhenItMoves) {
  Heaped block{std::calloc(1, 512 * MiB), 512 * MiB};
  const Heaped neighbour{400 * MiB};
  const std::byte* const before = block.data();
  block.data()[300 * MiB] = std::byte{7};
  ASSERT_TRUE(block.resize(GiB));
  EXPECT_NE(block.data(), before);
  EXPECT_EQ(block.data()[300 * MiB], std::byte{7});
  EXPECT_TRUE(is_shared(block.data()));
  EXPECT_LT(arena_bytes(), 4 * MiB);
}

TEST(Malloc, FreedMemoryGoesBack) {
  Heaped large = Heaped::filled(48 * MiB, 1);
  EXPECT_GE(arena_bytes(), 48 * MiB);
  ASSERT_TRUE(large.resize(8 * MiB));
  EXPECT_LT(arena_bytes(), 10 * MiB);
  large.reset();
  EXPECT_LT(arena_bytes(), 2 * MiB);

  std::vector<Heaped> many;
  many.reserve(400);
  for (int i = 0; i < 400; ++i) many.push_back(Heaped::filled(128 * KiB, 1));
  many.clear();
  EXPECT_LT(arena_bytes(), 20 * MiB);
  ::malloc_trim(0);
  EXPECT_LT(arena_bytes(), MiB);
}

TEST(Malloc, ASizeThatComesAgainKeepsItsPages) {
  for (int i = 0; i < 3; ++i) Heaped::filled(4 * MiB, 1).reset();
  EXPECT_TRUE(has_pattern(Heaped{4 * MiB}.bytes(), 1));
}

TEST(Malloc, BlocksThatGrowInTurnSeldomMove) {
  std::array blocks{Heaped{4 * MiB}, Heaped{4 * MiB}};
  int moves = 0;
  for (std::size_t size = 5 * MiB; size <= 128 * MiB; size += MiB) {
    for (Heaped& block : blocks) {
      const std::byte* const before = block.data();
      ASSERT_TRUE(block.resize(size));
      moves += block.data() != before ? 1 : 0;
    }
  }
  EXPECT_LE(moves, 12);
}

TEST(Malloc, LeavesErrnoAlone) {
  errno = EDOM;
  Heaped block{40 * MiB};
  block.resize(300 * MiB);
  block.reset();
  EXPECT_EQ(errno, EDOM);
}

TEST(Malloc, ThreadsNeverShareBytes) {
  std::vector<std::jthread> threads;
  for (std::uint64_t id = 1; id <= 4; ++id) {
    threads.emplace_back([id] {
      std::mt19937 random{static_cast<unsigned>(id)};
      std::array blocks{Heaped::filled(1, id), Heaped::filled(1, id), Heaped::filled(1, id)};
      for (int step = 0; step < 300; ++step) {
        Heaped& block = blocks[random() % blocks.size()];
        const std::size_t size = 1 + random() % (300 * KiB);
        const std::size_t kept = std::min(size, block.bytes().size());
        ASSERT_TRUE(has_pattern(block.bytes(), id));
        if (random() % 2 == 0) {
          ASSERT_TRUE(block.resize(size) && has_pattern(block.bytes().first(kept), id));
        } else {
          block = Heaped{std::calloc(size, 1), size};
          ASSERT_TRUE(is_zeroes(block.bytes()));
        }
        fill_pattern(block.bytes(), id);
      }
    });
  }
}

}  // namespace
}  // namespace pinyard::test

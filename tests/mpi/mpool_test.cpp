// mca_mpool_pinyard.so, through Open MPI's own interface.
#include "opal.hpp"

#include <gtest/gtest.h>
#include <opal/mca/mpool/base/base.h>

#include <sys/sysinfo.h>

#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/sanitizers.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using Mpool = mca_mpool_base_module_t;

Mpool* mpool_for(const char* hints) {
  open_framework(opal_mpool_base_framework);
  return mca_mpool_base_module_lookup(hints);
}

bool is_ours(const Mpool* mpool) {
  return mpool->mpool_name != nullptr && std::string_view{mpool->mpool_name} == "pinyard";
}

std::span<std::byte> filled_block(Mpool* mpool, std::size_t size, std::size_t alignment = 8) {
  auto* address = static_cast<std::byte*>(mpool->mpool_alloc(mpool, size, alignment, 0));
  if (address == nullptr) throw std::runtime_error{"no block"};
  fill_pattern({address, size}, size);
  return {address, size};
}

std::span<std::byte> touched_block(Mpool* mpool, std::size_t size) {
  auto* address = static_cast<std::byte*>(mpool->mpool_alloc(mpool, size, 8, 0));
  if (address == nullptr) throw std::runtime_error{"no block"};
  std::memset(address, 1, size);
  return {address, size};
}

TEST(Mpool, ServesTheHintsThatItUnderstands) {
  for (const char* hints :
       {"", "shared", "mpool=pinyard", "Size = 8 MiB, heap=range", "shared, mpool = pinyard"}) {
    EXPECT_TRUE(is_ours(mpool_for(hints))) << hints;
  }
  EXPECT_EQ(mpool_for(nullptr), mpool_for(""));
  EXPECT_NE(mpool_for("shared"), mpool_for(""));
  EXPECT_FALSE(is_ours(mpool_for("mpool=hugepage")));
}

TEST(Mpool, SaysOnceWhyItDeclines) {
  testing::internal::CaptureStderr();
  for (const char* hints : {"shraed", "shraed", "size=1M,path=/tmp/pinyard-never-made"}) {
    EXPECT_FALSE(is_ours(mpool_for(hints))) << hints;
  }
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_NE(said.find("did you mean shared"), std::string::npos) << said;
  EXPECT_EQ(said.find("shraed"), said.rfind("shraed")) << said;
  EXPECT_NE(said.find("one path cannot"), std::string::npos) << said;
}

TEST(Mpool, ALowPriorityLeavesItToOpenMpi) {
  set_mca("mpool_pinyard_priority", "10");
  EXPECT_FALSE(is_ours(mpool_for(nullptr)));
}

TEST(Mpool, HintsChooseTheMemory) {
  set_mca("mpool_pinyard_hints", "shared");
  const std::size_t before = status_bytes("RssShmem");
  filled_block(mpool_for("heap=range"), 4 * MiB);
  EXPECT_LT(status_bytes("RssShmem"), before + 2 * MiB);
  filled_block(mpool_for(nullptr), 4 * MiB);
  EXPECT_GT(status_bytes("RssShmem"), before + 2 * MiB);
}

TEST(Mpool, GrowsAndKeepsEveryBlock) {
  Mpool* mpool = mpool_for("size=1M");
  std::vector<std::span<std::byte>> blocks;
  for (std::size_t size = 1; size < 40 * MiB; size += size / 2 + 1) {
    const std::size_t alignment = std::size_t{1} << blocks.size() % 18;
    blocks.push_back(filled_block(mpool, size, alignment));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(blocks.back().data()) % alignment, 0U);
  }
  for (const std::span<std::byte> block : blocks) {
    EXPECT_TRUE(has_pattern(block, block.size()));
    mpool->mpool_free(mpool, block.data());
  }
}

TEST(Mpool, ReallocMovesBetweenPools) {
  Mpool* mpool = mpool_for("size=1M");
  void* address = filled_block(mpool, 1000).data();
  EXPECT_EQ(mpool->mpool_realloc(mpool, address, SIZE_MAX), nullptr);
  for (const std::size_t size : {2 * KiB, 20 * MiB, 1 * KiB}) {
    address = mpool->mpool_realloc(mpool, address, size);
    ASSERT_NE(address, nullptr);
    EXPECT_TRUE(has_pattern({static_cast<std::byte*>(address), 1000}, 1000));
  }
}

TEST(Mpool, ImpossibleRequestsChangeNothing) {
  Mpool* mpool = mpool_for(nullptr);
  const std::span<std::byte> block = filled_block(mpool, 100);
  testing::internal::CaptureStderr();
  EXPECT_EQ(mpool->mpool_alloc(mpool, SIZE_MAX, 8, 0), nullptr);
  EXPECT_EQ(mpool->mpool_alloc(mpool, SIZE_MAX / 4, 8, 0), nullptr);
  EXPECT_EQ(mpool->mpool_alloc(mpool, 100, 3, 0), nullptr);
  mpool->mpool_free(mpool, block.data() + 1);
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_NE(said.find("falls back on malloc"), std::string::npos) << said;
  EXPECT_NE(said.find("cannot free"), std::string::npos) << said;
  EXPECT_NE(filled_block(mpool, 100).data(), block.data());
}

TEST(Mpool, FreePagesGoBackWithoutAnotherCall) {
  Mpool* mpool = mpool_for("shared");  // the small blocks spread over several pools
  const std::size_t before = status_bytes("RssShmem");
  for (const std::size_t size : {30 * KiB, 100 * MiB}) {
    std::vector<std::span<std::byte>> blocks(100 * MiB / size);
    for (auto& block : blocks) block = touched_block(mpool, size);
    EXPECT_GT(status_bytes("RssShmem"), before + 95 * MiB);
    for (const auto& block : blocks) mpool->mpool_free(mpool, block.data());
    EXPECT_TRUE(eventually([&] { return status_bytes("RssShmem") < before + 36 * MiB; })) << size;
  }
}

TEST(Mpool, AForkedChildHasItsOwnCopyOfABlockWithoutHints) {
  const std::span<std::byte> block = filled_block(mpool_for(nullptr), 100 * KiB);
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(has_pattern(block, block.size()));
    fill_pattern(block, 0);
  }));
  EXPECT_TRUE(has_pattern(block, block.size()));
}

// The line that the component prints as it closes.
std::string final_counters() {
  testing::internal::CaptureStderr();
  mca_base_framework_close(&opal_mpool_base_framework);
  return testing::internal::GetCapturedStderr();
}

TEST(Mpool, RefusesWhatMallocRefuses) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer's malloc has limits of its own";
  struct sysinfo machine {};
  ASSERT_EQ(::sysinfo(&machine), 0);
  const std::size_t memory = (machine.totalram + machine.totalswap) * machine.mem_unit;
  for (const char* hints : {"", "mpool=pinyard", "shared"}) {
    mpool_for(hints);
    for (const std::size_t size : {memory / 2, memory / 2, memory + GiB, 1024 * GiB, memory / 2}) {
      void* stock = std::malloc(size);
      void* ours = mca_mpool_base_alloc(size, nullptr, hints);
      EXPECT_EQ(ours != nullptr, stock != nullptr) << size << " " << hints;
      std::free(stock);
      if (ours != nullptr) mca_mpool_base_free(ours);
    }
  }
}

TEST(Mpool, AFullPoolIsNotAskedAgainForEachRequest) {
  set_mca("mpool_pinyard_print_stats", "1");
  Mpool* mpool = mpool_for("size=4M");
  std::vector<void*> blocks(4000);
  for (void*& block : blocks) block = mpool->mpool_alloc(mpool, 30'000, 8, 0);
  for (std::size_t i = 0; i < 8000; ++i) {
    void*& block = blocks[i * 997 % blocks.size()];
    mpool->mpool_free(mpool, block);
    ASSERT_NE(block = mpool->mpool_alloc(mpool, 30'000 + i % 5 * 3000, 8, 0), nullptr);
  }
  const std::string line = final_counters();
  EXPECT_LT(std::stoul(line.substr(line.rfind('=') + 1)), 200U) << line;  // refusals
}

TEST(Mpool, WithoutHintsOnlyAFewLargeBlocksAreInAPool) {
  set_mca("mpool_pinyard_print_stats", "1");
  mpool_for(nullptr);
  std::vector<void*> blocks;
  // It declines the first, the fourth and the last, and takes the next two from malloc.
  for (const std::size_t size : {std::size_t{64}, KiB, 6 * MiB, 300 * MiB, 150 * MiB, 150 * MiB}) {
    ASSERT_NE(blocks.emplace_back(mca_mpool_base_alloc(size, nullptr, nullptr)), nullptr);
  }
  for (void* block : blocks) mca_mpool_base_free(block);
  const std::string line = final_counters();
  EXPECT_NE(line.find("allocations=3 frees=3 pools=1"), std::string::npos) << line;
}

TEST(Mpool, ARepeatedBatchFitsInThePoolsThatItHas) {
  set_mca("mpool_pinyard_print_stats", "1");
  Mpool* mpool = mpool_for("size=4M");
  std::vector<void*> blocks(800);
  for (int round = 0; round < 50; ++round) {
    for (void*& block : blocks) ASSERT_NE(block = mpool->mpool_alloc(mpool, 30'000, 8, 0), nullptr);
    for (void* block : blocks) mpool->mpool_free(mpool, block);
  }
  const std::string line = final_counters();
  EXPECT_NE(line.find("pools=4 "), std::string::npos) << line;
}

TEST(Mpool, ASecondFreeIsRefusedAtEverySize) {
  Mpool* mpool = mpool_for(nullptr);
  for (const std::size_t size : {std::size_t{100}, 100 * KiB, 3 * MiB}) {
    void* block = filled_block(mpool, size).data();
    mpool->mpool_free(mpool, block);
    testing::internal::CaptureStderr();
    mpool->mpool_free(mpool, block);
    EXPECT_NE(testing::internal::GetCapturedStderr().find("cannot free"), std::string::npos);
    EXPECT_NE(filled_block(mpool, size).data(), filled_block(mpool, size).data());
  }
}

TEST(Mpool, ThreadsGrowItAtOnce) {
  Mpool* mpool = mpool_for("size=1M");
  std::vector<std::jthread> threads(4);
  for (std::size_t n = 0; n < threads.size(); ++n) {
    threads[n] = std::jthread{[mpool, n] {
      std::vector<std::span<std::byte>> blocks(100);
      for (std::size_t i = 0; i < blocks.size(); ++i) {
        blocks[i] = filled_block(mpool, (i % 2 == 0 ? 30'000 : 1500) + n);
      }
      for (const auto& block : blocks) {
        EXPECT_TRUE(has_pattern(block, block.size()));
        mpool->mpool_free(mpool, block.data());
      }
    }};
  }
}

}  // namespace
}  // namespace pinyard::test

// mca_mpool_pinyard.so, through Open MPI's own interface.
#include "opal.hpp"

#include <gtest/gtest.h>
#include <opal/mca/mpool/base/base.h>

#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "base/arithmetic.hpp"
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

TEST(Mpool, GivesBackWhatIsBeyondItsSpare) {
  set_mca("mpool_pinyard_spare_bytes", "16M");
  Mpool* mpool = mpool_for("shared,size=64M");
  const std::size_t before = status_bytes("RssShmem");
  mpool->mpool_free(mpool, filled_block(mpool, 12 * MiB).data());
  EXPECT_GT(status_bytes("RssShmem"), before + 10 * MiB);
  mpool->mpool_free(mpool, filled_block(mpool, 32 * MiB).data());
  EXPECT_LT(status_bytes("RssShmem"), before + 8 * MiB);
}

TEST(Mpool, ThreadsGrowItAtOnce) {
  Mpool* mpool = mpool_for("size=1M");
  std::vector<std::jthread> threads(4);
  for (std::size_t n = 0; n < threads.size(); ++n) {
    threads[n] = std::jthread{[mpool, n] {
      std::vector<std::span<std::byte>> blocks(100);
      for (auto& block : blocks) block = filled_block(mpool, 30'000 + n);
      for (const auto& block : blocks) {
        EXPECT_TRUE(has_pattern(block, block.size()));
        mpool->mpool_free(mpool, block.data());
      }
    }};
  }
}

}  // namespace
}  // namespace pinyard::test

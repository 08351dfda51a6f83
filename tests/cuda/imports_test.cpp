// When imports are closed, and when they must not be.
#include <thread>
#include <vector>

#include "base/range.hpp"
#include "cuda/owner.hpp"

namespace pinyard::test {
namespace {

using namespace std::chrono_literals;

class Imports : public BorrowingTest {
 protected:
  // Large enough to show in the GPU's free memory among whatever else the driver allocates.
  static constexpr std::size_t large = 64 * MiB;

  ExportedBuffer lend_large() {
    return owner.run([](OwnerSide& side) { return side.lend(allocate(large)); });
  }
  Result<View> map(const ExportedBuffer& lent) {
    return peer.map(lent.handle(), Access::remote_read);
  }

  // How many large allocations the GPU has that it did not have at the start.
  std::size_t large_ones_alive() const {
    return (free_at_start_ + large / 2 - std::min(free_at_start_, free_gpu_bytes())) / large;
  }

 private:
  std::size_t free_at_start_ = free_gpu_bytes();
};

TEST_F(Imports, RevokeClosesThemInABorrowerThatMakesNoCall) {
  const ExportedBuffer lent = lend_large();
  ASSERT_OK(map(lent));
  EXPECT_EQ(large_ones_alive(), 1U);
  owner.revoke_and_free(lent);
  EXPECT_EQ(large_ones_alive(), 0U);
  EXPECT_FAILS(map(lent), Errc::stale);
}

TEST_F(Imports, RevokeClosesVirtualMemoryToo) {
  const ExportedBuffer lent = owner.run([](OwnerSide& side) {
    return side.lend(must(allocate_virtual(large / segment_size()).slice(0, large)));
  });
  ASSERT_OK(map(lent));
  ASSERT_EQ(owner.revoke(lent, 30s), Errc{});
  owner.run([=](OwnerSide&) { CU(cuMemUnmap(lent.buffer.address(), large)); });
  EXPECT_EQ(large_ones_alive(), 0U);
}

TEST_F(Imports, RevokeWaitsForAViewAndNeverClosesIt) {
  const ExportedBuffer lent = owner.lend_new(MiB, 1);
  View view = must(map(lent));
  EXPECT_EQ(owner.revoke(lent, 50ms), Errc::timed_out);
  EXPECT_TRUE(view.stale());
  EXPECT_TRUE(holds(view.buffer(), 1));
  view.reset();
  EXPECT_EQ(owner.revoke(lent, 30s), Errc{});
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 0);
}

TEST_F(Imports, RevokingOneSliceSparesTheViewOfAnother) {
  const ExportedBuffer whole = owner.lend_new(MiB, 1);
  const ExportedBuffer slice = owner.lend(must(whole.buffer.slice(100, 100)));
  View view = must(map(whole));
  EXPECT_TRUE(reads(slice, 1, 100));
  EXPECT_EQ(owner.revoke(slice, 30s), Errc{});
  EXPECT_TRUE(reads(whole, 1));
  EXPECT_TRUE(holds(view.buffer(), 1));
  view.reset();
  EXPECT_EQ(owner.revoke(whole, 30s), Errc{});
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 0);
}

TEST_F(Imports, FreedMemoryComesBackWithoutARevoke) {
  ExportedBuffer previous = lend_large();
  for (int round = 0; round < 12; ++round) {
    ASSERT_OK(map(previous));
    // The new allocation is made first, so that it has another address.
    const Buffer next = owner.run([](OwnerSide&) { return allocate(large); });
    owner.reset_and_free(previous);
    previous = owner.lend(next);
    ASSERT_TRUE(eventually([&] { return large_ones_alive() == 1; })) << "round " << round;
  }
}

TEST_F(Imports, ADeadOwnersArePurged) {
  const ExportedBuffer idle = lend_large();
  const ExportedBuffer held = lend_large();
  ASSERT_OK(map(idle));
  View view = must(map(held));
  owner.kill();
  EXPECT_ON_DOUBLE(eventually([] { return cuda_double::open_imports() == 1; }));
  EXPECT_TRUE(eventually([&] { return view.stale(); }));
  EXPECT_FAILS(map(idle), Errc::gone);
  view.reset();
  EXPECT_TRUE(eventually([&] { return large_ones_alive() == 0; }));
}

TEST_F(Imports, EndWithTheirPeer) {
  const ExportedBuffer lent = lend_large();
  ASSERT_OK(map(lent));
  peer.reset();
  owner.reset_and_free(lent);
  EXPECT_EQ(large_ones_alive(), 0U);
}

TEST_F(Imports, AReusedAddressClosesTheOldImportFirst) {
  const ExportedBuffer old = owner.lend_new(2 * MiB, 1);
  EXPECT_TRUE(reads(old, 1));
  owner.reset_and_free(old);
  const ExportedBuffer larger = owner.lend_new(4 * MiB, 2);
  EXPECT_ON_DOUBLE(larger.buffer.address() == old.buffer.address());
  EXPECT_TRUE(reads(larger, 2));
  EXPECT_FAILS(map(old), Errc::stale);
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 1);
}

TEST_F(Imports, ThreadsThatMeetAReusedAddressTogetherAllGetTheNewBytes) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const ExportedBuffer lent = owner.lend_new(4096, seed);
    std::array<std::jthread, 3> threads;
    for (auto& thread : threads) thread = std::jthread{[&] { EXPECT_TRUE(reads(lent, seed)); }};
    threads = {};
    owner.reset_and_free(lent);
  }
}

// The owner looks at only a few old allocations each time, so here the borrower has no notice.
TEST_F(Imports, AReusedAddressIsNoticedByTheBorrowerAlone) {
  NEEDS_DOUBLE();
  for (int i = 0; i < 40; ++i) owner.lend_new(512, 0);
  const Buffer before = owner.run([](OwnerSide&) { return allocate(2 * MiB); });
  const ExportedBuffer old = owner.lend_new(2 * MiB, 1);
  Endpoint second_endpoint = must(Endpoint::create());
  Peer second_connection = must(second_endpoint.connect(owner.address()));
  EXPECT_TRUE(reads(old, 1));
  ASSERT_OK(second_connection.map(old.handle(), Access::remote_read));

  owner.run([=](OwnerSide&) { release(before); });
  owner.reset_and_free(old);
  const ExportedBuffer across = owner.lend_new(4 * MiB, 2);
  ASSERT_TRUE(Range::of(across.buffer).contains(Range::of(old.buffer)));
  EXPECT_TRUE(reads(across, 2));
  EXPECT_EQ(cuda_double::open_imports(), 1U);
}

TEST_F(Imports, AReusedAddressIsBusyWhileTheOldImportIsHeld) {
  NEEDS_DOUBLE();
  const ExportedBuffer old = owner.lend_new(2 * MiB, 1);
  View view = must(map(old));
  owner.reset_and_free(old);
  const ExportedBuffer fresh = owner.lend_new(2 * MiB, 2);
  EXPECT_FAILS(map(fresh), Errc::busy, "end the View");
  EXPECT_TRUE(holds(view.buffer(), 1));
  view.reset();
  EXPECT_TRUE(reads(fresh, 2));
}

TEST_F(Imports, HeldOnesSurviveTheLimit) {
  ASSERT_OK(configure("cuda.max_imports=16"));
  std::vector<View> views;
  for (std::uint64_t seed = 0; seed < 17; ++seed) {
    const ExportedBuffer whole = owner.lend_new(4096, seed);
    for (const std::size_t offset : {0, 1000, 2000}) {
      views.push_back(must(map(owner.lend(must(whole.buffer.slice(offset, 1000))))));
    }
  }
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 17 && opens() == 17);
  for (std::size_t i = 0; i < views.size(); ++i) {
    EXPECT_TRUE(holds(views[i].buffer(), i / 3, i % 3 * 1000));
    views[i].reset();
  }
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 16);
}

TEST_F(Imports, StayWithinTheirBytes) {
  ASSERT_OK(configure("cuda.max_import_bytes=130M"));
  const std::array loans{lend_large(), lend_large(), lend_large(), lend_large()};
  for (const ExportedBuffer& lent : loans) ASSERT_OK(map(lent));
  for (const ExportedBuffer& lent : loans) owner.reset_and_free(lent);
  EXPECT_EQ(large_ones_alive(), 2U);
}

TEST_F(Imports, OneThatExceedsTheBytesAloneIsStillCached) {
  ASSERT_OK(configure("cuda.max_import_bytes=1M"));
  const ExportedBuffer lent = lend_large();
  ASSERT_OK(map(lent));
  ASSERT_OK(map(lent));
  EXPECT_ON_DOUBLE(opens() == 1);
}

TEST_F(Imports, TheApplicationsOwnMappingSurvivesOurs) {
  const auto [buffer, handle] = owner.export_raw(2 * MiB);
  const ExportedBuffer lent = owner.lend(buffer);
  owner.run([=](OwnerSide&) { fill(lent.buffer, 1); });
  CUdeviceptr own = 0;
  CU(cuIpcOpenMemHandle(&own, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  {
    const View first = must(map(lent));
    const View second = must(map(lent));
    EXPECT_EQ(first.buffer().address(), own);
    EXPECT_EQ(second.buffer().address(), own);
  }
  ASSERT_EQ(owner.revoke(lent, 30s), Errc{});
  EXPECT_TRUE(holds(gpu_buffer(own, 2 * MiB), 1));
  CU(cuIpcCloseMemHandle(own));
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 0);
}

TEST_F(Imports, AreOpenedAgainAfterTheApplicationResetsTheGpu) {
  const ExportedBuffer lent = owner.lend_pending(2 * MiB, 1);
  owner.finish_pending();
  EXPECT_TRUE(reads(lent, 1));
  CU(cuDevicePrimaryCtxReset(0));
  use_gpu();
  const Buffer at_the_old_address = allocate_filled(2 * MiB, 2);
  EXPECT_TRUE(reads(lent, 1));
  peer.reset();
  EXPECT_TRUE(holds(at_the_old_address, 2));
}

TEST_F(Imports, IdleOnesMakeRoomWhenTheDriverRunsOut) {
  NEEDS_DOUBLE();
  EXPECT_TRUE(reads(owner.lend_new(4096, 1), 1));
  cuda_double::fail("cuIpcOpenMemHandle_v2", CUDA_ERROR_MAP_FAILED, 1);
  EXPECT_TRUE(reads(owner.lend_new(4096, 2), 2));
  EXPECT_EQ(cuda_double::open_imports(), 1U);
  cuda_double::fail("cuIpcOpenMemHandle_v2", CUDA_ERROR_OUT_OF_MEMORY, 2);
  EXPECT_FAILS(map(owner.lend_new(4096, 3)), Errc::exhausted, "cuIpcOpenMemHandle");
}

TEST_F(Imports, ACheckpointDropsIdleOnesAndRefusesHeldOnes) {
  const ExportedBuffer lent = owner.lend_new(MiB, 1);
  View view = must(map(lent));
  EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::busy);
  view.reset();
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 0);
  ASSERT_OK(checkpoint(Checkpoint::resume));
  EXPECT_TRUE(reads(lent, 1));
}

TEST_F(Imports, EndQuietlyAfterTheDriverHasShutDown) {
  NEEDS_DOUBLE();
  ASSERT_OK(map(owner.lend_new(MiB, 1)));
  cuda_double::fail("cuCtxGetId", CUDA_ERROR_DEINITIALIZED, 100);
  peer.reset();
  EXPECT_EQ(cuda_double::calls("cuIpcCloseMemHandle"), 0U);
}

}  // namespace
}  // namespace pinyard::test

// Rules of the driver that cuda.h, or the libraries that use it most, tell of.
#include <thread>
#include <vector>

#include <pinyard/registrars/cuda_host.hpp>

#include "cache/fixture.hpp"
#include "cuda/owner.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

using CopyRules = GpuTest;
using BorrowingRules = BorrowingTest;
using DmaRules = GpuTest;
using CaptureRules = GpuTest;

constexpr unsigned sync_memops_flag = 0x80;  // CU_CTX_SYNC_MEMOPS, from CUDA 12.1

unsigned context_flags() {
  unsigned flags = 0;
  CU(cuCtxGetFlags(&flags));
  return flags;
}

TEST_F(CopyRules, HostMemoryMayBePageLockedInPart) {
  use_gpu();
  constexpr std::size_t size = 5 * MiB + 3;
  std::vector<std::byte> host(size);
  const Buffer gpu = allocate(size);
  std::uint64_t seed = 0;
  for (const std::size_t start : {std::size_t{0}, MiB, size - 5000}) {
    CU(cuMemHostRegister(&host[start], 5000, 0));
    fill_pattern(host, ++seed);
    ASSERT_OK(copy(gpu, host));
    EXPECT_TRUE(holds(gpu, seed));
    fill(gpu, ++seed);
    ASSERT_OK(copy(host, gpu));
    EXPECT_TRUE(has_pattern(host, seed));
    CU(cuMemHostUnregister(&host[start]));
  }
}

TEST_F(DmaRules, MemoryWithoutAContextIsRegisteredWhileAnotherGpuIsCurrent) {
  NEEDS_TWO_GPUS();
  struct Any {
    using Key = int;
    static Result<Key> pin(const PinRequest&) { return 0; }
    static void unpin(Key) {}
  };
  use_gpu(1);
  const std::array buffers{allocate_virtual(1), allocate_stream_ordered(segment_size())};
  CUcontext own = use_gpu(0);
  auto cache = must(make_cache(Any{}));
  for (const Buffer buffer : buffers) {
    const auto held = must(cache.acquire(must(buffer.slice(100, 100)), Access::local_write));
    EXPECT_EQ(held.range().size(), buffer.size());
  }
  EXPECT_EQ(current_context(), own);
}

TEST_F(CopyRules, MemoryWithoutAContextIsCopiedByAGpuThatHasAccess) {
  NEEDS_TWO_GPUS();
  use_gpu(1);
  const std::array sources{allocate_virtual(1), allocate_stream_ordered(segment_size())};
  for (const Buffer source : sources) fill(source, 1);
  CUcontext own = use_gpu(0);
  for (const Buffer source : sources) {
    std::vector<std::byte> host(source.size());
    ASSERT_OK(copy(host, source));
    EXPECT_TRUE(has_pattern(host, 1));
    for (const Buffer target : {allocate(source.size()), allocate_virtual(1)}) {
      ASSERT_OK(copy(target, source));
      EXPECT_TRUE(holds(target, 1));
    }
  }
  EXPECT_EQ(current_context(), own);
}

TEST_F(CopyRules, ACopyInAnotherContextStillFollowsTheCallersDefaultStream) {
  NEEDS_TWO_GPUS();
  use_gpu(1);
  const Buffer target = allocate_virtual(1);
  use_gpu(0);
  const Buffer source = allocate_filled(target.size(), 1);
  const PendingFill pending{source, 2, CU_STREAM_LEGACY};
  std::thread finisher{[&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    use_gpu(0);
    pending.finish();
  }};
  EXPECT_OK(copy(target, source));
  finisher.join();
  leave_context();
  EXPECT_TRUE(holds(target, 2));
}

TEST_F(BorrowingRules, VirtualMemoryIsReadFromAGpuThatCannotMapIt) {
  NEEDS_DOUBLE();
  const ExportedBuffer lent = owner.run([](OwnerSide& side) {
    const Buffer buffer = allocate_virtual(2);
    fill(buffer, 7);
    return side.lend(buffer);
  });
  cuda_double::forbid_peer_access();
  use_gpu(1);
  EXPECT_TRUE(reads(lent, 7));
}

TEST_F(BorrowingRules, PlainMemoryIsSharedEvenIfTheDriverCallsItIncapable) {
  NEEDS_DOUBLE();
  owner.run([](OwnerSide&) { cuda_double::deny_legacy_ipc_capability(); });
  EXPECT_TRUE(reads(owner.lend_new(MiB, 3), 3));
}

TEST_F(BorrowingRules, AnImportCannotBeSharedOn) {
  const ExportedBuffer lent = owner.lend_new(4 * MiB, 3);
  const View view = must(peer.map(lent.handle(), Access::remote_read));
  EXPECT_FAILS(endpoint.share(view.buffer(), Access::remote_read), Errc::unsupported,
               "another process's");
}

TEST_F(DmaRules, VirtualMemoryMakesItsContextsCopiesSynchronous) {
  CUcontext primary = use_gpu();
  create_context();
  const unsigned before = context_flags();
  const Buffer buffer = allocate_virtual(1);
  ASSERT_OK(must(make_cache(FreeRegistrar{})).acquire(buffer, Access::all));
  EXPECT_EQ(context_flags(), before | sync_memops_flag);
  leave_context();
  ASSERT_EQ(current_context(), primary);
  EXPECT_NE(context_flags() & sync_memops_flag, 0U);
}

TEST_F(DmaRules, ACopyThatBeganBeforeTheRegistrationHasEnded) {
  use_gpu();
  const Buffer buffer = allocate_virtual(1);
  const PendingFill pending{buffer, 2, CU_STREAM_LEGACY};
  std::thread finisher{[&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    use_gpu();
    pending.finish();
  }};
  ASSERT_OK(must(make_cache(FreeRegistrar{})).acquire(buffer, Access::all));
  EXPECT_TRUE(holds(buffer, 2, 0, create_stream()));
  finisher.join();
}

TEST_F(DmaRules, MemoryThatCannotBeMadeSynchronousIsRefused) {
  NEEDS_DOUBLE();
  use_gpu();
  cuda_double::fail("cuCtxSetFlags", CUDA_ERROR_NOT_SUPPORTED, 1000);
  EXPECT_FAILS(must(make_cache(FreeRegistrar{})).acquire(allocate_virtual(1), Access::all),
               Errc::unsupported, "cuCtxSetFlags");
}

TEST_F(DmaRules, AThreadWithoutAContextRegistersEachKind) {
  use_gpu();
  auto cache = must(make_cache(FreeRegistrar{}));
  const std::array buffers{allocate(MiB), allocate_managed(MiB), allocate_virtual(1),
                           allocate_stream_ordered(MiB)};
  leave_context();
  for (const Buffer buffer : buffers) EXPECT_OK(cache.acquire(buffer, Access::all));
  EXPECT_EQ(current_context(), nullptr);
}

TEST_F(CaptureRules, CleanUpOnAnotherThreadSpoilsNoGraph) {
  use_gpu();
  std::vector<std::byte> host(5000);
  auto cache = must(make_cache(must(CudaHostRegistrar::create())));
  auto held = hold(cache, host);
  Pool pool = must(Pool::create({.size = MiB, .memory = Memory::cuda}));
  EXPECT_EQ(capture_beside([&] {
              held.reset();
              pool.reset();
            }),
            CUDA_SUCCESS);
}

}  // namespace
}  // namespace pinyard::test

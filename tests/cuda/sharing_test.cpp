// Mapping, reading and writing another process's GPU memory.
#include <thread>
#include <vector>

#include "cuda/owner.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using Sharing = BorrowingTest;
using VirtualMemory = BorrowingTest;

constexpr Access read_write = Access::remote_read | Access::remote_write;

TEST_F(Sharing, AViewAliasesASliceOfTheAllocation) {
  const ExportedBuffer lent = owner.run(
      [](OwnerSide& side) { return side.lend(must(allocate_filled(MiB, 1).slice(4099, 70001))); });
  EXPECT_EQ(must(peer.mechanism(lent.handle())), "cuda");
  const View view = must(peer.map(lent.handle(), read_write));
  ASSERT_EQ(view.buffer().memory(), Memory::cuda);
  ASSERT_EQ(view.buffer().size(), 70001U);
  EXPECT_TRUE(holds(view.buffer(), 1, 4099));
  fill(view.buffer(), 2);
  EXPECT_TRUE(owner.holds(lent.buffer, 2));
}

// The driver opens a memory handle with every right, so only pinyard's own calls can refuse.
TEST_F(Sharing, AViewForReadingIsNoTargetOfACopy) {
  const ExportedBuffer lent = owner.lend_new(MiB, 1);
  const View view = must(peer.map(lent.handle(), 100, 4096, Access::remote_read));
  EXPECT_FAILS(copy(view.buffer(), allocate_filled(4096, 2)), Errc::denied, "read-only");
  EXPECT_FAILS(peer.read(lent.handle(), 8192, view.buffer()), Errc::denied, "read-only");
  EXPECT_TRUE(owner.holds(lent.buffer, 1));
}

TEST_F(Sharing, ReadsAndWritesWithEachKindOfLocalMemory) {
  constexpr std::size_t size = 30001;
  std::vector<std::byte> host(size);
  for (const Buffer local : {Buffer{host}, Buffer{Memory::mmio, Buffer{host}.address(), size},
                             allocate(size), allocate_managed(size)}) {
    const ExportedBuffer lent = owner.lend_new(MiB, 1);
    ASSERT_OK(peer.read(lent.handle(), 777, local));
    EXPECT_TRUE(holds(local, 1, 777)) << to_string(local.memory());
    fill(local, 2);
    ASSERT_OK(peer.write(lent.handle(), 5, local));
    EXPECT_TRUE(owner.holds(must(lent.buffer.slice(5, size)), 2));
    EXPECT_TRUE(owner.holds(must(lent.buffer.slice(0, 5)), 1));
    EXPECT_TRUE(owner.holds(must(lent.buffer.slice(5 + size, 99)), 1, 5 + size));
  }
}

TEST_F(Sharing, ReadsAndWritesListsWithEachKindOfLocalMemory) {
  std::vector<std::byte> host(1000);
  std::vector<std::byte> window(1000);
  const Buffer locals[] = {Buffer{host}, Buffer{Memory::mmio, Buffer{window}.address(), 1000},
                           allocate(1000), allocate_managed(1000)};
  const ExportedBuffer lent = owner.lend_new(MiB, 1);
  std::vector<Piece> pieces;
  for (const Buffer local : locals) {
    pieces.push_back({7 + pieces.size() * 50'000, must(local.slice(0, 100)), 3, 5000, 300});
  }
  ASSERT_OK(peer.read(lent.handle(), pieces));
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    EXPECT_TRUE(holds(must(locals[i].slice(600, 100)), 1, pieces[i].offset + 10'000)) << i;
    fill(locals[i], 2);
  }
  ASSERT_OK(peer.write(lent.handle(), pieces));
  for (const Piece& piece : pieces) {
    const std::size_t second = piece.offset + 5000;
    EXPECT_TRUE(owner.holds(must(lent.buffer.slice(second, 100)), 2, 300));
    EXPECT_TRUE(owner.holds(must(lent.buffer.slice(second + 100, 4900)), 1, second + 100));
  }
}

TEST_F(Sharing, AHostExportIsReadIntoAndWrittenFromGpuMemory) {
  std::vector<std::byte> host(3 * MiB + 1);
  fill_pattern(host, 1);
  const Export lent = must(endpoint.share(host, read_write));
  Peer self = must(endpoint.connect(endpoint.address()));
  const Buffer local = allocate(host.size());
  ASSERT_OK(self.read(lent.handle(), 0, local));
  EXPECT_TRUE(holds(local, 1));
  fill(local, 2);
  ASSERT_OK(self.write(lent.handle(), 0, local));
  EXPECT_TRUE(has_pattern(host, 2));
}

TEST_F(Sharing, RefusesWhatIsOutOfBoundsOrNotAllowed) {
  const ExportedBuffer lent = owner.lend_new(4096, 1);
  EXPECT_FAILS(peer.read(lent.handle(), 4000, allocate(97)), Errc::invalid);
  EXPECT_FAILS(peer.read(lent.handle(), 0, gpu_buffer(4096, 1)), Errc::invalid, "no GPU memory");

  const Buffer own = allocate(2 * MiB);
  EXPECT_FAILS(endpoint.share(gpu_buffer(own.address(), 2 * MiB + 1), read_write), Errc::invalid,
               "past the end");
  const Export read_only = must(endpoint.share(own, Access::remote_read));
  Peer self = must(endpoint.connect(endpoint.address()));
  EXPECT_FAILS(self.write(read_only.handle(), 0, allocate(1)), Errc::denied);
}

TEST_F(Sharing, AnAllocationIsExportedOnceAndOpenedOnce) {
  const Buffer all = owner.run([](OwnerSide&) { return allocate_filled(MiB, 1); });
  for (std::size_t offset = 0; offset < 5000; offset += 1000) {
    const ExportedBuffer lent = owner.lend(must(all.slice(offset, 1000)));
    EXPECT_TRUE(reads(lent, 1, offset));
    owner.run([=](OwnerSide& side) { side.exports[lent.index].reset(); });
  }
  EXPECT_ON_DOUBLE(opens() == 1);
  EXPECT_ON_DOUBLE(owner.run([](OwnerSide&) { return cuda_double::calls("cuIpcGetMemHandle"); }) ==
                   1);
}

TEST_F(Sharing, OnesOwnHandleGivesOnesOwnPointer) {
  const Buffer own = must(allocate_filled(MiB, 1).slice(512, 4096));
  const Export lent = must(endpoint.share(own, read_write));
  Endpoint other = must(Endpoint::create());
  Peer self = must(other.connect(endpoint.address()));
  EXPECT_EQ(must(self.map(lent.handle(), read_write)).buffer().address(), own.address());
  const Buffer local = allocate(4096);
  ASSERT_OK(self.read(lent.handle(), 0, local));
  EXPECT_TRUE(holds(local, 1, 512));
  EXPECT_ON_DOUBLE(opens() == 0);
}

TEST_F(Sharing, LeavesTheCallersContextAlone) {
  const ExportedBuffer lent = owner.lend_pending(4096, 1);
  owner.finish_pending();
  leave_context();
  EXPECT_TRUE(reads(lent, 1));
  EXPECT_EQ(current_context(), nullptr);

  CUcontext own = create_context();
  EXPECT_TRUE(reads(lent, 1));
  EXPECT_OK(peer.map(lent.handle(), read_write, {.before = Stream{}}));
  EXPECT_OK(endpoint.share(allocate(4096), read_write, {.after = Stream{}}));
  peer.reset();
  EXPECT_EQ(current_context(), own);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  CU(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  leave_context();
  EXPECT_EQ(current_context(), nullptr);
}

TEST_F(Sharing, WhatCannotBeSharedSaysHowToAllocateIt) {
  const auto share = [&](Buffer buffer) { return endpoint.share(buffer, read_write); };
  EXPECT_FAILS(share(allocate_managed(MiB)), Errc::unsupported, "managed memory cannot");
  EXPECT_FAILS(share(allocate_virtual(1, false)), Errc::unsupported, "POSIX_FILE_DESCRIPTOR");

  CUdeviceptr ordered = 0;
  CU(cuMemAllocAsync(&ordered, MiB, nullptr));
  CU(cuStreamSynchronize(nullptr));
  EXPECT_FAILS(share(gpu_buffer(ordered, MiB)), Errc::unsupported, "cuMemAllocAsync");
}

TEST_F(Sharing, AnotherGpuReadsTheOwnersMemory) {
  NEEDS_TWO_GPUS();
  const ExportedBuffer lent = owner.lend_new(MiB, 1);
  use_gpu(1);
  const Buffer local = allocate(MiB);
  ASSERT_OK(peer.read(lent.handle(), 0, local));
  EXPECT_TRUE(holds(local, 1));
}

TEST_F(Sharing, WithoutPeerAccessReadWorksAndMapSaysWhyNot) {
  NEEDS_DOUBLE();
  cuda_double::forbid_peer_access();
  const ExportedBuffer plain = owner.lend_new(MiB, 1);
  const ExportedBuffer mapped = owner.run([](OwnerSide& side) {
    const Buffer buffer = allocate_virtual(1);
    fill(buffer, 1);
    return side.lend(buffer);
  });
  use_gpu(1);
  for (const ExportedBuffer& lent : {plain, mapped}) {
    EXPECT_FAILS(peer.map(lent.handle(), read_write), Errc::unsupported, "use read() and write()");
    EXPECT_TRUE(reads(lent, 1));
  }
  EXPECT_EQ(cuda_double::open_imports(), 2U);
}

TEST_F(Sharing, ManyThreadsShareAndEvictImports) {
  ASSERT_OK(configure("cuda.max_imports=2"));
  std::vector<ExportedBuffer> loans;
  for (std::uint64_t seed = 0; seed < 5; ++seed) loans.push_back(owner.lend_new(4096, seed));
  std::vector<std::jthread> threads;
  for (std::size_t step = 1; step <= 4; ++step) {
    threads.emplace_back([&, step] {
      for (std::size_t i = 0; i < 40 * step; i += step) EXPECT_TRUE(reads(loans[i % 5], i % 5));
    });
  }
  threads.clear();
  peer.reset();
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 0);
}

TEST_F(VirtualMemory, IsSharedByDescriptorAcrossSegments) {
  const std::size_t offset = segment_size() - 100;
  const ExportedBuffer lent = owner.run([=](OwnerSide& side) {
    const Buffer all = allocate_virtual(4);
    fill(all, 1);
    return side.lend(must(all.slice(offset, segment_size() + 200)));
  });
  EXPECT_TRUE(reads(lent, 1, offset));
  const View view = must(peer.map(lent.handle(), read_write));
  fill(view.buffer(), 2);
  EXPECT_TRUE(owner.holds(lent.buffer, 2));
  EXPECT_ON_DOUBLE(opens() == 0 && cuda_double::calls("cuMemMap") == 3);
}

TEST_F(VirtualMemory, AViewForReadingCannotWrite) {
  const ExportedBuffer lent =
      owner.run([](OwnerSide& side) { return side.lend(allocate_virtual(1)); });
  const auto rights_to = [](const View& view) {
    CUmemLocation gpu{};
    gpu.type = CU_MEM_LOCATION_TYPE_DEVICE;
    unsigned long long rights = 0;
    CU(cuMemGetAccess(&rights, &gpu, view.buffer().address()));
    return rights;
  };
  for (std::uint64_t seed = 1; seed <= 2; ++seed) {
    const View writable = must(peer.map(lent.handle(), read_write));
    const View read_only = must(peer.map(lent.handle(), Access::remote_read));
    EXPECT_EQ(rights_to(read_only), CU_MEM_ACCESS_FLAGS_PROT_READ);
    fill(writable.buffer(), seed);
    EXPECT_TRUE(holds(read_only.buffer(), seed));
  }
  EXPECT_ON_DOUBLE(cuda_double::calls("cuMemMap") == 2);
  ASSERT_EQ(owner.revoke(lent, std::chrono::seconds{30}), Errc{});
  EXPECT_ON_DOUBLE(cuda_double::open_imports() == 0);
}

TEST_F(VirtualMemory, ANewSegmentAtAnOldAddressIsImportedAgain) {
  const Buffer all = owner.run([](OwnerSide&) { return allocate_virtual(2); });
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    const ExportedBuffer lent = owner.run([=](OwnerSide& side) {
      side.exports.clear();
      unmap_segment(all.address() + segment_size());
      map_segment(all.address() + segment_size());
      fill(all, seed);
      return side.lend(all);
    });
    EXPECT_TRUE(reads(lent, seed));
    EXPECT_ON_DOUBLE(eventually([] { return cuda_double::open_imports() <= 2; }));
  }
}

TEST_F(VirtualMemory, OverlappingRunsOfSegmentsStayCached) {
  NEEDS_DOUBLE();
  const Buffer all = owner.run([](OwnerSide&) { return allocate_virtual(2); });
  const std::array loans{owner.lend(must(all.slice(0, 100))), owner.lend(all),
                         owner.lend(must(all.slice(segment_size(), 100)))};
  const auto map_each = [&] {
    for (const ExportedBuffer& lent : loans) EXPECT_OK(peer.map(lent.handle(), read_write));
    return cuda_double::calls("cuMemMap");
  };
  map_each();
  const std::size_t settled = map_each();
  EXPECT_EQ(map_each(), settled);
}

TEST_F(VirtualMemory, AnImportOfSeveralSegmentsGoesWithAnyOfThem) {
  NEEDS_DOUBLE();
  const Buffer all = owner.run([](OwnerSide&) { return allocate_virtual(2); });
  const Buffer tail = must(all.slice(segment_size(), segment_size()));
  const ExportedBuffer whole = owner.lend(all);
  ASSERT_OK(peer.map(whole.handle(), read_write));
  ASSERT_EQ(owner.revoke(owner.lend(tail), std::chrono::seconds{30}), Errc{});
  EXPECT_EQ(cuda_double::open_imports(), 0U);

  ASSERT_OK(peer.map(whole.handle(), read_write));
  owner.run([=](OwnerSide& side) {
    side.exports.clear();
    unmap_segment(tail.address());
  });
  owner.lend_new(4096, 1);
  EXPECT_TRUE(eventually([] { return cuda_double::open_imports() == 0; }));
}

TEST_F(VirtualMemory, AHoleIsRefused) {
  const Buffer all = allocate_virtual(3);
  unmap_segment(all.address() + segment_size());
  EXPECT_FAILS(endpoint.share(all, read_write), Errc::invalid, "no GPU memory at");
}

TEST_F(VirtualMemory, AFailedImportLeavesNothingBehind) {
  NEEDS_DOUBLE();
  const ExportedBuffer lent =
      owner.run([](OwnerSide& side) { return side.lend(allocate_virtual(2)); });
  const std::size_t descriptors = descriptor_count();
  for (const char* step :
       {"cuMemAddressReserve", "cuMemImportFromShareableHandle", "cuMemMap", "cuMemSetAccess"}) {
    cuda_double::fail(step, CUDA_ERROR_NOT_PERMITTED, 1);
    EXPECT_FAILS(peer.map(lent.handle(), read_write), Errc::denied, step);
    EXPECT_EQ(descriptor_count(), descriptors) << step;
  }
  EXPECT_EQ(cuda_double::calls("cuMemAddressFree"), 3U);
  EXPECT_OK(peer.map(lent.handle(), read_write));
}

}  // namespace
}  // namespace pinyard::test

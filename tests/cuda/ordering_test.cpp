// Borrowers see a buffer only as the owner's stream leaves it.
#include <sched.h>
#include <sys/mount.h>

#include <future>
#include <thread>

#include "cuda/owner.hpp"

namespace pinyard::test {
namespace {

using namespace std::chrono_literals;

using Ordering = BorrowingTest;

// Starts `call` on another thread, and expects it not to return for now.
template <class Call>
auto expect_to_wait(Call call) {
  auto result = std::async(std::launch::async, call);
  EXPECT_EQ(result.wait_for(100ms), std::future_status::timeout);
  return result;
}

TEST_F(Ordering, ReadWaitsForTheOwnersStream) {
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  auto read = expect_to_wait([&] { return reads(lent, 1); });
  owner.finish_pending();
  EXPECT_TRUE(read.get());
}

TEST_F(Ordering, WriteIsNotOverwrittenByTheOwnersStream) {
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  const Buffer local = allocate_filled(MiB, 2);
  auto written = expect_to_wait([&] { return peer.write(lent.handle(), 0, local); });
  owner.finish_pending();
  ASSERT_OK(written.get());
  EXPECT_TRUE(owner.holds(lent.buffer, 2));
}

TEST_F(Ordering, MapWaitsOnTheCaller) {
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  auto view = expect_to_wait([&] { return peer.map(lent.handle(), Access::remote_read); });
  owner.finish_pending();
  EXPECT_TRUE(holds(must(view.get()).buffer(), 1));
}

TEST_F(Ordering, MapWithAStreamReturnsAtOnceAndTheStreamWaits) {
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  const Buffer local = allocate(MiB);
  CUstream stream = create_stream();
  const View view = must(peer.map(lent.handle(), Access::remote_read, {.before = Stream{stream}}));
  CU(cuMemcpyAsync(local.address(), view.buffer().address(), MiB, stream));
  std::this_thread::sleep_for(50ms);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  owner.finish_pending();
  EXPECT_TRUE(holds(local, 1, 0, stream));
}

TEST_F(Ordering, ShareWaitsForACopyThatHasReturnedEarly) {
  for (const Buffer own : {allocate(MiB), allocate_virtual(1)}) {
    const PendingFill pending{own, 1, CU_STREAM_LEGACY};
    auto lent = expect_to_wait([&] { return endpoint.share(own, Access::remote_read); });
    pending.finish();
    EXPECT_OK(lent.get());
  }
}

TEST_F(Ordering, AnOwnerWithAnotherDevShmIsExplained) {
  const bool has_its_own = owner.run([](OwnerSide&) {
    return ::unshare(CLONE_NEWNS) == 0 &&
           ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
           ::mount("shm", "/dev/shm", "tmpfs", 0, nullptr) == 0;
  });
  if (!has_its_own) GTEST_SKIP() << "it needs the right to mount";
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  owner.finish_pending();
  EXPECT_FAILS(peer.map(lent.handle(), Access::remote_read), Errc::unsupported, "/dev/shm");
  EXPECT_FAILS(peer.read(lent.handle(), 0, allocate(MiB)), Errc::unsupported, "/dev/shm");
  EXPECT_TRUE(reads(owner.lend(lent.buffer), 1));
}

TEST_F(Ordering, OnesOwnExportIsWaitedForToo) {
  const Buffer own = allocate_filled(MiB, 2);
  const Buffer local = allocate(MiB);
  const PendingFill pending{own, 1};
  const Export lent = must(endpoint.share(own, Access::remote_read, {.after = pending.stream()}));
  Peer self = must(endpoint.connect(endpoint.address()));
  auto read = expect_to_wait([&] { return self.read(lent.handle(), 0, local); });
  pending.finish();
  ASSERT_OK(read.get());
  EXPECT_TRUE(holds(local, 1));
}

TEST_F(Ordering, AWaitEndsWhenTheOwnerDies) {
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  const Buffer local = allocate(MiB);
  auto read = expect_to_wait([&] { return peer.read(lent.handle(), 0, local); });
  owner.kill();
  EXPECT_FAILS(read.get(), Errc::gone);
}

TEST_F(Ordering, AWaitEndsWithTheTimeOutOfTheConnection) {
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  Peer impatient;
  ASSERT_TRUE(eventually([&] {
    Result<Peer> made = endpoint.connect(owner.address(), 200ms);
    if (!made) return false;
    impatient = *std::move(made);
    return true;
  }));
  EXPECT_FAILS(impatient.map(lent.handle(), Access::remote_read), Errc::timed_out, "stream");
  owner.finish_pending();
  EXPECT_OK(impatient.map(lent.handle(), Access::remote_read));
}

TEST_F(Ordering, AWaitEndsWithTheExport) {
  const ExportedBuffer lent = owner.lend_pending(MiB, 1);
  auto view = expect_to_wait([&] { return peer.map(lent.handle(), Access::remote_read); });
  owner.run([](OwnerSide& side) { side.exports.clear(); });
  EXPECT_EQ(view.wait_for(20s), std::future_status::ready);
  EXPECT_FAILS(view.get(), Errc::stale);
}

TEST_F(Ordering, EventsAreMadeLazilyAndRecycled) {
  NEEDS_DOUBLE();
  const auto events_made = [&] {
    return owner.run([](OwnerSide&) { return cuda_double::calls("cuEventCreate"); });
  };
  EXPECT_TRUE(reads(owner.lend_new(4096, 1), 1));
  EXPECT_EQ(events_made(), 0U);
  for (std::uint64_t seed = 2; seed < 8; ++seed) {
    const ExportedBuffer lent = owner.lend_pending(4096, seed);
    owner.finish_pending();
    EXPECT_TRUE(reads(lent, seed));
    owner.revoke_and_free(lent);
  }
  EXPECT_EQ(events_made(), 1U);
  EXPECT_EQ(cuda_double::calls("cuIpcOpenEventHandle"), 1U);
  peer.reset();
  EXPECT_EQ(cuda_double::calls("cuEventDestroy_v2"), 1U);
}

TEST_F(Ordering, ARecycledEventIsPendingAgain) {
  const ExportedBuffer first = owner.lend_pending(4096, 1);
  owner.finish_pending();
  EXPECT_TRUE(reads(first, 1));
  owner.revoke_and_free(first);

  const ExportedBuffer second = owner.lend_pending(4096, 2);
  auto read = expect_to_wait([&] { return reads(second, 2); });
  owner.finish_pending();
  EXPECT_TRUE(read.get());
}

TEST_F(Ordering, AnEventIsNotRecycledWhilePendingOrForAnotherContext) {
  const Buffer own = allocate(4096);
  const auto share_after = [&](Stream stream) {
    return endpoint.share(own, Access::remote_read, {.after = stream});
  };
  const PendingFill pending{own, 1};
  EXPECT_OK(share_after(pending.stream()));
  EXPECT_OK(share_after(pending.stream()));
  EXPECT_ON_DOUBLE(cuda_double::calls("cuEventCreate") == 2);
  pending.finish();

  create_context();
  CUstream foreign = create_stream();
  leave_context();
  EXPECT_OK(share_after({foreign}));
  EXPECT_ON_DOUBLE(cuda_double::calls("cuEventCreate") == 3);
}

}  // namespace
}  // namespace pinyard::test

// The verbs registrar, with real RDMA over Soft-RoCE. These tests run only in the guest.
#include <sys/mman.h>

#include <vector>

#include <pinyard/pool.hpp>
#include <pinyard/registrars/verbs.hpp>

#include "cache/fixture.hpp"
#include "os/kernel_version.hpp"
#include "support/child.hpp"
#include "support/hole.hpp"
#include "support/loopback.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

struct Adapter {
  explicit Adapter(const CacheOptions& options = {})
      : cache(must(make_cache(VerbsRegistrar(link.domain()), options))) {}

  ibv_wc_status transfer(ibv_wr_opcode operation, Buffer local, Buffer remote, Access rights) {
    const auto near = hold(cache, local, Access::local_write);
    const auto far = hold(cache, remote, rights);
    return link.transfer(operation, local.writable_bytes(), near.key().lkey,
                         Range::of(remote).pointer(), far.key().rkey);
  }

  // The bytes go out by an RDMA write, and come back by an RDMA read.
  void expect_round_trip(Buffer local, Buffer remote) {
    fill_pattern(local.writable_bytes(), ++seed);
    ASSERT_EQ(transfer(IBV_WR_RDMA_WRITE, local, remote, Access::remote_write), IBV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(remote.bytes(), seed));
    fill_pattern(remote.writable_bytes(), ++seed);
    ASSERT_EQ(transfer(IBV_WR_RDMA_READ, local, remote, Access::remote_read), IBV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(local.bytes(), seed));
  }

  void register_for_round_trips(const Pool& pool) {
    for (const Access rights : {Access::local_write, Access::remote_read, Access::remote_write}) {
      use(cache, pool.extent(), rights);
    }
  }

  Loopback link;
  Cache<VerbsRegistrar::Key> cache;
  std::uint64_t seed = 0;
};

TEST(Verbs, ReadsAndWritesGoThroughCachedRegions) {
  Adapter adapter;
  std::vector<std::byte> heap(20'001);
  const auto memory = map_pages(8);
  const Buffer remote = must(whole(memory).slice(333, heap.size()));
  adapter.expect_round_trip(heap, remote);
  const auto misses = adapter.cache.stats().misses;
  for (int i = 0; i < 5; ++i) adapter.expect_round_trip(heap, remote);
  EXPECT_EQ(adapter.cache.stats().misses, misses);
  EXPECT_GT(status_bytes("VmPin"), 0U);
  EXPECT_OK(adapter.cache.close());
  if (os::kernel_is_at_least("6.1")) {  // in 5.10's Soft-RoCE, the region read last stays pinned
    EXPECT_EQ(status_bytes("VmPin"), 0U);
  }
}

TEST(Verbs, OneRegionForEachRemoteRightServesEveryBlockOfAPool) {
  Adapter adapter;
  auto pool = must(Pool::create({.size = 2 * MiB, .shared = true}));
  adapter.register_for_round_trips(pool);
  for (const std::size_t size : {64, 5000, 70'000}) {
    const Block local = must(pool.allocate(size));
    const Block remote = must(pool.allocate(size));
    adapter.expect_round_trip(local.buffer(), remote.buffer());
  }
  EXPECT_EQ(adapter.cache.stats().misses, 3U);
}

TEST(Verbs, ANeighbourGainsNoRemoteRights) {
  Adapter adapter;
  const auto memory = map_pages(8);
  use(adapter.cache, part(memory, 0, 2), Access::remote_write);
  const auto far = hold(adapter.cache, part(memory, 1, 2), Access::remote_read);
  const auto near = hold(adapter.cache, part(memory, 7, 1));
  fill_pattern(part(memory, 2, 1).writable_bytes(), 1);
  // Which error depends on whether the queue pair fails first as responder or as requester.
  EXPECT_NE(adapter.link.transfer(IBV_WR_RDMA_WRITE, part(memory, 7, 1).writable_bytes(),
                                  near.key().lkey, memory.data() + 2 * page, far.key().rkey),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(part(memory, 2, 1).bytes(), 1));
}

TEST(Verbs, AKeyForReadingCannotWriteWhereAnEarlierKeyCould) {
  Adapter adapter;
  const auto memory = map_pages(2);
  use(adapter.cache, part(memory, 0, 1), Access::all);
  fill_pattern(part(memory, 0, 1).writable_bytes(), 1);
  EXPECT_NE(adapter.transfer(IBV_WR_RDMA_WRITE, part(memory, 1, 1), part(memory, 0, 1),
                             Access::remote_read),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(part(memory, 0, 1).bytes(), 1));
}

TEST(Verbs, ABypassKeyEndsAtTheBuffersLastByte) {
  Adapter adapter;
  const auto memory = map_pages(2);
  const Buffer lent = must(whole(memory).slice(100, 200));
  const auto far = hold(adapter.cache, lent, Access::remote_write, {Keep::bypass});
  const auto near = hold(adapter.cache, part(memory, 1, 1));
  const auto write = [&](std::size_t size) {
    return adapter.link.transfer(IBV_WR_RDMA_WRITE, part(memory, 1, 1).writable_bytes().first(size),
                                 near.key().lkey, Range::of(lent).pointer(), far.key().rkey);
  };
  EXPECT_EQ(write(200), IBV_WC_SUCCESS);
  EXPECT_NE(write(201), IBV_WC_SUCCESS);
}

TEST(Verbs, EveryAccessAndOrderingRegisters) {
  Adapter adapter;
  const auto memory = map_pages(1);
  for (std::uint32_t bits = 0; bits < 32; ++bits) {
    const AcquireOptions options{.keep = Keep::bypass, .relaxed_ordering = bits >= 16};
    EXPECT_OK(adapter.cache.acquire(whole(memory), static_cast<Access>(bits % 16), options));
  }
  const auto flags = [&](Access access, bool strong, std::uint32_t tag) {
    return detail::verbs_flags({whole(memory), access, strong, tag});
  };
  EXPECT_EQ(flags(Access::none, false, 0), unsigned{IBV_ACCESS_RELAXED_ORDERING});
  EXPECT_EQ(flags(Access::remote_atomic, true, 0),
            unsigned{IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC});
  EXPECT_EQ(flags(Access::none, true, IBV_ACCESS_MW_BIND | IBV_ACCESS_REMOTE_WRITE),
            unsigned{IBV_ACCESS_MW_BIND});
}

TEST(Verbs, OnDemandPagingPinsNothingOrIsCalledUnsupported) {
  Adapter adapter;
  const auto memory = map_pages(2);
  const auto held =
      adapter.cache.acquire(whole(memory), Access::all, {.tag = IBV_ACCESS_ON_DEMAND});
  if (!held) {
    EXPECT_FAILS(held, Errc::unsupported, "on-demand paging");
  }
  EXPECT_EQ(status_bytes("VmPin"), 0U);
}

// A write after fork() must not move the parent off the pages that the adapter has.
TEST(Verbs, APrivatePoolsRegionSurvivesAFork) {
  Adapter adapter;
  auto pool = must(Pool::create({.size = 2 * MiB}));
  adapter.register_for_round_trips(pool);
  const Block local = must(pool.allocate(5000));
  const Block remote = must(pool.allocate(5000));
  Child child{[](Link& link) { link.await(); }};
  adapter.expect_round_trip(local.buffer(), remote.buffer());
  EXPECT_EQ(adapter.cache.stats().misses == 3, os::kernel_is_at_least("5.12"));
}

TEST(Verbs, RefusesHolesAndMissingRightsAndLeavesNothingPinned) {
  Adapter adapter;
  const auto memory = map_pages(2);
  ASSERT_EQ(mprotect(memory.data() + page, page, PROT_READ), 0);
  EXPECT_FAILS(adapter.cache.acquire(part(memory, 0, 2), Access::all), Errc::invalid, "rights");
  EXPECT_FAILS(adapter.cache.acquire(pages_with_a_hole(), Access::none), Errc::invalid, "mapped");
  EXPECT_EQ(status_bytes("VmPin"), 0U);
  EXPECT_OK(adapter.cache.acquire(part(memory, 0, 2), Access::remote_read));
}

TEST(Verbs, EvictsAtTheMemlockLimitAndThenNamesIt) {
  EXPECT_TRUE(in_child([] {
    limit_memlock(16 * page);
    Adapter adapter({.max_bytes = GiB});
    const auto memory = map_pages(80);
    const auto unaligned = [&](std::size_t i) {
      return must(part(memory, i, 4).slice(9, 3 * page));
    };
    for (std::size_t i = 0; i < 80; i += 8)
      adapter.expect_round_trip(unaligned(i), unaligned(i + 4));
    EXPECT_FAILS(adapter.cache.acquire(whole(memory), Access::none), Errc::exhausted,
                 "RLIMIT_MEMLOCK is 64 KiB");
  }));
}

}  // namespace
}  // namespace pinyard::test

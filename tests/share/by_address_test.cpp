// Endpoint::share_all(), and the mapping of a part of an export.
#include <sys/mman.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/sanitizers.hpp"
#include "owner.hpp"
#include "support/files.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

std::size_t address_of(std::span<const std::byte> bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

Export share_all_and_send(Owner& owner, Access access = read_write) {
  Export all = must(owner.endpoint.share_all(access));
  owner.link.send(all.handle());
  return all;
}

// The only thing that keeps its pool.
Block block_of_new_pool(std::size_t size, std::uint64_t seed, std::string_view path = {}) {
  Block block =
      must(must(Pool::create({.size = size + MiB, .shared = true, .path = path})).allocate(size));
  fill_pattern(block.buffer().writable_bytes(), seed);
  return block;
}

testing::AssertionResult reads_pattern(Peer& peer, Wire handle, std::size_t address,
                                       std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  if (const auto read = succeeded(peer.read(handle, address, bytes)); !read) return read;
  if (has_pattern(bytes, seed)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the read succeeded with the wrong bytes";
}

class ByAddress : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, ByAddress, testing::Values("mapped", "xpmem", "cma", "relay"),
                         [](const auto& row) { return row.param; });

TEST_P(ByAddress, ReadsAndWritesMemoryThatCameLater) {
  constexpr std::size_t size = 3 * MiB + 5;
  Borrower side{GetParam(), [](Owner& owner) {
                  const Export all = share_all_and_send(owner);
                  const auto bytes = owner.allocate(size, 1);
                  owner.link.send_value(address_of(bytes));
                  owner.link.await();
                  EXPECT_TRUE(has_pattern(bytes, 2));
                }};
  const Bytes handle = side.next_handle();
  const auto address = side.owner.link().receive_value<std::size_t>();
  EXPECT_EQ(must(side.peer.mechanism_at(handle, address, size)), GetParam());
  EXPECT_TRUE(reads_pattern(side.peer, handle, address, size, 1));
  const Bytes next = patterned(size, 2);
  EXPECT_OK(side.peer.write(handle, address, next));
  side.finish();
}

TEST_P(ByAddress, ABadRangeIsAnErrorAndHarmsNobody) {
  Borrower side{GetParam(), [](Owner& owner) {
                  const Export all = share_all_and_send(owner);
                  owner.link.send_value(address_of(owner.allocate(100, 1)));
                  owner.link.await();
                }};
  const Bytes handle = side.next_handle();
  const auto good = side.owner.link().receive_value<std::size_t>();
  Bytes bytes(100);
  for (const std::size_t address :
       {std::size_t{0}, std::size_t{8}, std::size_t{1} << 56U, std::size_t{INT64_MAX} - 100,
        std::size_t{INT64_MAX}, SIZE_MAX - 50, SIZE_MAX}) {
    EXPECT_FALSE(side.peer.read(handle, address, bytes)) << address;
    EXPECT_FALSE(side.peer.write(handle, address, bytes)) << address;
    EXPECT_FALSE(side.peer.map(handle, address, bytes.size(), read_write)) << address;
  }
  EXPECT_FAILS(side.peer.map(handle, good, SIZE_MAX, read_write), Errc::invalid);
  EXPECT_FALSE(side.peer.map(handle, good, std::size_t{1} << 60U, read_write));
  EXPECT_FAILS(side.peer.map(handle, read_write), Errc::unsupported, "give map() a range");
  EXPECT_TRUE(reads_pattern(side.peer, handle, good, 100, 1));
  side.finish();
}

TEST_P(ByAddress, KeepsItsAccessAndEndsWithTheExportOrTheOwner) {
  Borrower side{GetParam(), [](Owner& owner) {
                  Export first = share_all_and_send(owner, Access::remote_read);
                  const Export second = share_all_and_send(owner);
                  owner.link.send_value(address_of(owner.allocate(100, 1)));
                  owner.link.await();
                  EXPECT_OK(first.revoke(long_enough));
                  owner.pause();
                }};
  const Bytes first = side.next_handle();
  const Bytes second = side.next_handle();
  const auto address = side.owner.link().receive_value<std::size_t>();
  Bytes bytes(100);
  EXPECT_FAILS(side.peer.write(first, address, bytes), Errc::denied);
  EXPECT_FAILS(side.peer.map(first, address, 100, read_write), Errc::denied);
  EXPECT_TRUE(reads_pattern(side.peer, first, address, 100, 1));
  side.step();
  EXPECT_FAILS(side.peer.read(first, address, bytes), Errc::stale);
  EXPECT_TRUE(reads_pattern(side.peer, second, address, 100, 1));
  side.owner.kill();
  EXPECT_FAILS(side.peer.read(second, address, bytes), Errc::gone);
  EXPECT_FAILS(side.peer.map(second, address, 100, read_write), Errc::gone);
}

class MapsAPart : public ByAddress {};
INSTANTIATE_TEST_SUITE_P(, MapsAPart, testing::Values("mapped", "xpmem"),
                         [](const auto& row) { return row.param; });

TEST_P(MapsAPart, OfABufferOrOfAllMemory) {
  Borrower side{GetParam(), [](Owner& owner) {
                  const auto bytes = owner.allocate(20'000, 1);
                  fill_pattern(bytes.subspan(5000, 9000), 2);
                  const Export buffer = owner.lend(bytes);
                  Export all = share_all_and_send(owner);
                  owner.link.send_value(address_of(bytes));
                  owner.link.await();
                  EXPECT_TRUE(has_pattern(bytes.subspan(5000, 9000), 3));
                  EXPECT_FAILS(all.revoke(0s), Errc::timed_out);
                  owner.pause();
                  EXPECT_OK(all.revoke(long_enough));
                }};
  const Bytes buffer = side.next_handle();
  const Bytes all = side.next_handle();
  const auto address = side.owner.link().receive_value<std::size_t>();
  for (int round = 0; round < 5; ++round) {  // the last ones come from the cache of mappings
    const View part = must(side.peer.map(buffer, 5000, 9000, Access::remote_read));
    EXPECT_TRUE(part.buffer().size() == 9000 && part.buffer().read_only());
    EXPECT_TRUE(has_pattern(part.buffer().bytes(), 2));
  }
  EXPECT_EQ(must(side.peer.map(buffer, 20'000, 0, read_write)).buffer().size(), 0U);
  EXPECT_FAILS(side.peer.map(buffer, 19'999, 2, read_write), Errc::invalid, "outside");
  EXPECT_FAILS(side.peer.map(buffer, SIZE_MAX, 2, read_write), Errc::invalid, "outside");

  View view = must(side.peer.map(all, address + 5000, 9000, read_write));
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 2) && !view.stale());
  fill_pattern(view.buffer().writable_bytes(), 3);
  side.step();
  EXPECT_TRUE(view.stale());
  view.reset();
  side.finish();
}

// One process as owner and peer.
struct ShareAll : testing::Test {
  bool maps(Buffer range) {
    return must(peer.mechanism_at(all.handle(), range.address(), range.size())) == "mapped";
  }

  Endpoint endpoint = must(Endpoint::create({.mechanisms = "^xpmem"}));
  Export all = must(endpoint.share_all(read_write));
  Peer peer = must(endpoint.connect(endpoint.address()));
};

TEST_F(ShareAll, EachRangeTakesTheBestMechanism) {
  const Bytes heap = patterned(100, 1);
  EXPECT_TRUE(reads_pattern(peer, all.handle(), address_of(heap), 100, 1));
  EXPECT_FALSE(maps(heap));
  EXPECT_FAILS(peer.map(all.handle(), address_of(heap), 100, read_write), Errc::unsupported,
               "shared pool");
  EXPECT_FALSE(maps(must(Pool::create({.size = MiB})).extent()));

  const Pool pool = must(Pool::create({.size = MiB, .shared = true}));
  const Buffer extent = pool.extent();
  EXPECT_TRUE(maps(extent));
  EXPECT_TRUE(maps(must(Pool::attach(pool.descriptor())).allocate(100)->buffer()));
  EXPECT_FALSE(maps({Memory::host, extent.address() - 1, 2}));
  EXPECT_FALSE(maps({Memory::host, extent.address() + extent.size() - 1, 2}));
}

TEST_F(ShareAll, FindsEachOfManyPools) {
  std::vector<Block> blocks(40);
  for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = block_of_new_pool(100, i);
  for (std::size_t i = 0; i < blocks.size(); i += 3) blocks[i].reset();
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (!blocks[i]) continue;
    const View view = must(peer.map(all.handle(), blocks[i].buffer().address(), 100, read_write));
    EXPECT_TRUE(has_pattern(view.buffer().bytes(), i));
  }
}

TEST_F(ShareAll, AViewIsStaleAsSoonAsItsPoolHasEnded) {
  Block block = block_of_new_pool(100, 1);
  const View view = must(peer.map(all.handle(), block.buffer().address(), 100, read_write));
  EXPECT_FALSE(view.stale());
  block.reset();
  EXPECT_TRUE(view.stale());
}

// The service thread, which would bring the news, is asleep or behind in most rounds.
TEST_F(ShareAll, WhatTakesAnEndedPoolsPlaceIsServedAtOnce) {
  for (std::uint64_t round = 0; round < 30; ++round) {
    Block block = block_of_new_pool(100, round);
    const std::uintptr_t address = block.buffer().address();
    ASSERT_TRUE(reads_pattern(peer, all.handle(), address, 100, round));
    block.reset();
    if (round % 2 == 0) continue;  // the next pool is likely to lie there

    void* page = reinterpret_cast<void*>(align_down(address, os::page_size()));
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    ASSERT_EQ(::mmap(page, 2 * os::page_size(), PROT_READ | PROT_WRITE, flags, -1, 0), page);
    fill_pattern({reinterpret_cast<std::byte*>(address), 100}, 99);
    EXPECT_TRUE(reads_pattern(peer, all.handle(), address, 100, 99));
    ::munmap(page, 2 * os::page_size());
    Bytes bytes(100);
    EXPECT_FAILS(peer.read(all.handle(), address, bytes), Errc::invalid, "unmapped");
  }
}

TEST_F(ShareAll, ThreadsReadWhileOtherPoolsComeAndGo) {
  const Block lasting = block_of_new_pool(100, 1);
  std::vector<std::jthread> readers(2);
  for (std::jthread& reader : readers) {
    reader = std::jthread{[&](const std::stop_token& stop) {
      do {
        ASSERT_TRUE(maps(lasting.buffer()));
        ASSERT_TRUE(reads_pattern(peer, all.handle(), lasting.buffer().address(), 100, 1));
      } while (!stop.stop_requested());
    }};
  }
  std::array<Block, 3> passing;
  for (std::size_t round = 0; round < 40; ++round) {
    Block& block = passing[round % passing.size()] = block_of_new_pool(100, round);
    ASSERT_TRUE(reads_pattern(peer, all.handle(), block.buffer().address(), 100, round));
  }
}

TEST_F(ShareAll, RefusesBadAccessAndAForkedChild) {
  EXPECT_FAILS(endpoint.share_all(Access{0x100}), Errc::invalid);
  EXPECT_FAILS(Endpoint{}.share_all(read_write), Errc::invalid);
  EXPECT_FAILS(Peer{}.map(all.handle(), 0, 1, read_write), Errc::invalid);
  EXPECT_FAILS(peer.mechanism_at(all.handle(), SIZE_MAX, 2), Errc::invalid);
  EXPECT_TRUE(in_child([&] {
    EXPECT_FAILS(endpoint.share_all(read_write), Errc::forked);
    EXPECT_FAILS(peer.map(all.handle(), 0, 1, read_write), Errc::forked);
    block_of_new_pool(100, 1);
  }));
}

TEST(SharedByAddress, AKnownPoolNeedsNoOwnerAndIsUnmappedWhenItEnds) {
  const TempFolder folder;
  Borrower side{"mapped", [&](Owner& owner) {
                  const Export all = share_all_and_send(owner);
                  Block block = block_of_new_pool(MiB, 1, folder / "pool");
                  owner.link.send_value(block.buffer().address());
                  owner.link.await();
                  block.reset();
                  owner.link.await();
                }};
  const Bytes handle = side.next_handle();
  const auto address = side.owner.link().receive_value<std::size_t>();
  const auto is_mapped = [&] {
    return contents_of("/proc/self/maps").find(folder.path()) != std::string::npos;
  };
  ASSERT_TRUE(reads_pattern(side.peer, handle, address, 100, 1));
  side.stop_owner();
  EXPECT_TRUE(reads_pattern(side.peer, handle, address, MiB, 1));
  EXPECT_TRUE(is_mapped());
  ASSERT_EQ(::kill(side.owner.pid(), SIGCONT), 0);
  side.resume();
  EXPECT_TRUE(eventually([&] { return !is_mapped(); }));
  side.finish();
}

TEST(SharedByAddress, APeerWithNoDescriptorToSpareCopiesInstead) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  EXPECT_TRUE(in_child([] {
    Endpoint endpoint = must(Endpoint::create({.mechanisms = "mapped,cma"}));
    const Export all = must(endpoint.share_all(read_write));
    Peer peer = must(endpoint.connect(endpoint.address()));
    const Block block = block_of_new_pool(100, 1);
    const rlimit none{3, 3};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
    EXPECT_TRUE(reads_pattern(peer, all.handle(), block.buffer().address(), 100, 1));
  }));
}

}  // namespace
}  // namespace pinyard::test

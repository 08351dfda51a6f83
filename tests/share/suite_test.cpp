// What every mechanism must do.
#include <sys/sysinfo.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "base/format.hpp"
#include "base/sanitizers.hpp"
#include "owner.hpp"

namespace pinyard::test {
namespace {

class Suite : public EachMechanism {};
INSTANTIATE_TEST_SUITE_P(Share, Suite, Suite::all(), Suite::name_of);

constexpr std::size_t odd_sizes[] = {1, 7, 63, 4095, 4097, 32769, 262145, 1048583, 3000001};

TEST_P(Suite, ReadsOddOffsetsAndLengthsAndNothingElse) {
  Borrower side{way(), lends(4 * MiB)};
  const Bytes handle = side.next_handle();
  EXPECT_EQ(must(side.peer.mechanism(handle)), way());
  for (const char* streaming : {"copy.stream_from=1G", "copy.stream_from=4K"}) {
    must(configure(streaming));
    for (const std::size_t size : odd_sizes) {
      for (const std::size_t offset : {0UL, 1UL, 4093UL, 4 * MiB - size}) {
        Bytes bytes = patterned(size + 8, 2);
        const auto middle = std::span{bytes}.subspan(3, size);
        ASSERT_OK(side.peer.read(handle, offset, middle));
        ASSERT_TRUE(has_pattern(middle, 1, offset)) << size << " bytes at " << offset;
        ASSERT_TRUE(has_pattern(std::span{bytes}.first(3), 2));
        ASSERT_TRUE(has_pattern(std::span{bytes}.last(5), 2, size + 3));
      }
    }
  }
  side.finish();
}

TEST_P(Suite, WritesOddOffsetsAndLengthsAndNothingElse) {
  Borrower side{way(), [](Owner& owner) {
                  const auto all = owner.allocate(4 * MiB, 1);
                  const Export loan = owner.lend(all.subspan(5));
                  for (const std::size_t size : odd_sizes) {
                    owner.pause();
                    EXPECT_TRUE(has_pattern(all.first(4099), 1));
                    EXPECT_TRUE(has_pattern(all.subspan(4099, size), size));
                    EXPECT_TRUE(has_pattern(all.subspan(4099 + size), 1, 4099 + size));
                  }
                  owner.pause();
                }};
  const Bytes handle = side.next_handle();
  must(configure("copy.stream_from=2M"));
  side.await_pause();
  for (const std::size_t size : odd_sizes) {
    const Bytes bytes = patterned(size, size);
    ASSERT_OK(side.peer.write(handle, 4094, bytes));
    side.step();
  }
  side.finish();
}

TEST_P(Suite, MovesZeroBytesButStillChecks) {
  Borrower side{way(), [](Owner& owner) {
                  const auto bytes = owner.allocate(100, 1);
                  const Export some = owner.lend(bytes);
                  const Export none = owner.lend(bytes.subspan(50, 0));
                  owner.link.await();
                }};
  const Bytes some = side.next_handle();
  const Bytes none = side.next_handle();
  EXPECT_OK(side.peer.read(some, 100, Buffer{}));
  EXPECT_OK(side.peer.write(some, 0, Buffer{}));
  EXPECT_OK(side.peer.read(none, 0, Buffer{}));
  EXPECT_FAILS(side.peer.read(some, 101, Buffer{}), Errc::invalid, "outside");
  if (maps()) {
    EXPECT_EQ(must(side.peer.map(none, Access::remote_read)).buffer().size(), 0U);
  }
  side.finish();
  EXPECT_FAILS(side.peer.read(some, 0, Buffer{}), Errc::gone);
}

// A huge range that costs little memory: all its tiles but the last are the same pages.
class Tiles {
 public:
  static constexpr std::size_t size = 2 * GiB + 100;
  static constexpr std::size_t tile = 16 * MiB + 64 * KiB;  // no divisor of a power of two
  static constexpr std::size_t count = size / tile + 1;

  static std::span<std::byte> at(std::span<std::byte> all, std::size_t index) {
    return all.subspan(index * tile, std::min(tile, size - index * tile));
  }

  explicit Tiles(bool mirrored) {
    ::madvise(mapping_.data(), mapping_.size(), MADV_HUGEPAGE);
    for (std::size_t index = 0; mirrored && index < count; ++index) {
      EXPECT_NE(::mmap(mapping_.data() + index * tile, tile, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_FIXED, file_.get(), index == count - 1 ? tile : 0),
                MAP_FAILED);
    }
  }
  std::span<std::byte> bytes() const { return {mapping_.data(), size}; }

 private:
  os::Descriptor file_ = must(os::sealed_memfd("tiles", 2 * tile));
  os::Mapping mapping_ = must(os::Mapping::create({.size = count * tile, .flags = MAP_NORESERVE}));
};

TEST_P(Suite, MovesMoreThanTwoGibibytes) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer's shadow of it would be too large";
  struct sysinfo machine {};
  ASSERT_EQ(::sysinfo(&machine), 0);
  const bool roomy = std::uint64_t{machine.totalram} * machine.mem_unit > 12 * GiB;
  if (!roomy && way() == "mapped") GTEST_SKIP() << "a pool of that size needs more memory";

  Borrower side{way(), [](Owner& owner) {
                  const Tiles tiles{true};
                  Block block;
                  auto all = tiles.bytes();
                  if (owner.pool) {
                    must(configure("mapped.huge_pages_up_to=3G"));  // which are faster to make
                    Pool pool = must(Pool::create({.size = 3 * GiB, .shared = true}));
                    block = must(pool.allocate(Tiles::size));
                    all = block.buffer().writable_bytes();
                  }
                  const Export loan = must(owner.endpoint.share(all, Access::remote_read));
                  for (std::size_t index = 0; index < (owner.pool ? Tiles::count : 1); ++index) {
                    fill_pattern(Tiles::at(all, index), 1);
                  }
                  fill_pattern(Tiles::at(all, Tiles::count - 1), 2);
                  owner.link.send(loan.handle());
                  owner.link.await();
                }};
  const Bytes handle = side.next_handle();
  const Tiles target{!roomy};
  ASSERT_OK(side.peer.read(handle, 0, target.bytes()));
  const Bytes tile = patterned(Tiles::tile, 1);
  for (std::size_t index = 0; index < (roomy ? Tiles::count - 1 : 1); ++index) {
    ASSERT_EQ(std::memcmp(Tiles::at(target.bytes(), index).data(), tile.data(), tile.size()), 0);
  }
  EXPECT_TRUE(has_pattern(Tiles::at(target.bytes(), Tiles::count - 1), 2));
  side.finish();
}

TEST_P(Suite, AHoleIsAnErrorThatCountsTheBytesBeforeIt) {
  constexpr std::size_t hole = 640 * KiB;
  Borrower side{way(), [](Owner& owner) {
                  const auto bytes = owner.allocate(2 * MiB, 1);
                  ASSERT_NE(::mmap(&bytes[hole], os::page_size(), PROT_NONE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                            MAP_FAILED);
                  const Export loan = owner.lend(bytes);
                  owner.link.await();
                }};
  const Bytes handle = side.next_handle();
  Bytes bytes(MiB);
  if (way() == "mapped") {
    // The pages are the pool's, whatever the owner does to its own mapping of them.
    EXPECT_TRUE(side.sees(handle, 2 * MiB, 1));
  } else {
    const std::string count = concat("copied ", hole, " of ", MiB, " bytes");
    EXPECT_FAILS(side.peer.read(handle, 0, bytes), Errc::invalid, count);
    EXPECT_TRUE(has_pattern(std::span{bytes}.first(hole), 1));
    EXPECT_FAILS(side.peer.write(handle, 0, bytes), Errc::invalid, count);
    EXPECT_FAILS(side.peer.read(handle, hole + 1, bytes), Errc::invalid, "copied 0 of");
  }
  ASSERT_OK(side.peer.read(handle, MiB, bytes));
  EXPECT_TRUE(has_pattern(bytes, 1, MiB));
  side.finish();
}

// Each thread or process writes its own stripe and reads it back.
constexpr std::size_t stripe = 40001;

void work_on_stripe(Peer& peer, Wire handle, std::size_t index, int rounds) {
  for (int round = rounds - 1; round >= 0; --round) {
    const Bytes written = patterned(stripe, index * 1000 + round);
    Bytes read(stripe);
    ASSERT_OK(peer.write(handle, index * stripe, written));
    ASSERT_OK(peer.read(handle, index * stripe, read));
    ASSERT_TRUE(read == written);
  }
}

void expect_stripes(std::span<const std::byte> all) {
  for (std::size_t index = 0; index < all.size() / stripe; ++index) {
    EXPECT_TRUE(has_pattern(all.subspan(index * stripe, stripe), index * 1000)) << index;
  }
}

TEST_P(Suite, ServesManyThreadsOnOnePeer) {
  constexpr std::size_t threads = 16;
  Borrower side{way(), [](Owner& owner) {
                  const auto all = owner.allocate(threads * stripe, 1);
                  Export loan = owner.lend(all);
                  owner.link.await();
                  EXPECT_OK(loan.revoke(0s));
                  expect_stripes(all);
                }};
  const Bytes handle = side.next_handle();
  std::vector<std::jthread> workers(threads);
  for (std::size_t index = 0; index < threads; ++index) {
    workers[index] = std::jthread{[&, index] { work_on_stripe(side.peer, handle, index, 20); }};
  }
  workers.clear();
  side.finish();
}

TEST_P(Suite, ServesSixtyFourPeersAtOnce) {
  constexpr std::size_t peers = 64;
  std::vector<Child> children;
  children.reserve(peers);
  for (std::size_t index = 0; index < peers; ++index) {
    children.emplace_back([index](Link& link) {
      Side own{{.mechanisms = way()}};
      Peer peer = must(own.endpoint.connect(link.receive()));
      link.signal();
      work_on_stripe(peer, link.receive(), index, 2);
    });
  }
  Side owner{{.mechanisms = way()}};
  const auto all = owner.allocate(peers * stripe, 1);
  Export loan = must(owner.endpoint.share(all, read_write));
  for (Child& child : children) child.link().send(owner.endpoint.address());
  for (Child& child : children) child.link().await();
  for (Child& child : children) child.link().send(loan.handle());
  for (Child& child : children) EXPECT_TRUE(child.succeeds());
  EXPECT_OK(loan.revoke(0s));
  expect_stripes(all);
}

TEST_P(Suite, ConnectsToItself) {
  Side own{{.mechanisms = way()}};
  const auto all = own.allocate(stripe, 1);
  Export loan = must(own.endpoint.share(all, read_write));
  Peer peer = must(own.endpoint.connect(own.endpoint.address()));
  work_on_stripe(peer, loan.handle(), 0, 2);
  EXPECT_OK(loan.revoke(0s));
  expect_stripes(all);
}

TEST_P(Suite, AnEndedHandleIsStaleAlsoWhenItsSlotAndAddressAreReused) {
  Borrower side{way(), [](Owner& owner) {
                  const auto bytes = owner.allocate(5000, 1);
                  Export loan = owner.lend(bytes);
                  owner.pause();
                  EXPECT_OK(loan.revoke(long_enough));
                  EXPECT_OK(loan.revoke(0s));
                  owner.pause();
                  loan.reset();
                  fill_pattern(bytes, 2);
                  loan = owner.lend(bytes);
                  owner.pause();
                  EXPECT_TRUE(has_pattern(bytes, 2));
                }};
  const Bytes old = side.next_handle();
  const auto expect_stale = [&] {
    Bytes bytes(10);
    EXPECT_FAILS(side.peer.read(old, 0, bytes), Errc::stale, "revoked");
    EXPECT_FAILS(side.peer.write(old, 0, bytes), Errc::stale);
    EXPECT_FAILS(side.peer.map(old, Access::remote_read), Errc::stale);
    EXPECT_FAILS(side.peer.mechanism(old), Errc::stale);
  };
  side.await_pause();
  EXPECT_TRUE(side.sees(old, 5000, 1));
  side.step();
  expect_stale();
  side.resume();
  const Bytes current = side.next_handle();
  side.await_pause();
  expect_stale();
  EXPECT_TRUE(side.sees(current, 5000, 2));
  side.finish();
}

// The owner reuses the buffer the moment that revoke() lets it.
TEST_P(Suite, NoTransferRacingARevokeSeesOrSpoilsTheBuffersNextUse) {
  constexpr int rounds = 40;
  constexpr std::size_t size = 600 * KiB;
  Borrower side{way(), [](Owner& owner) {
                  const auto bytes = owner.allocate(size, 1);
                  for (int round = 0; round < rounds; ++round) {
                    fill_pattern(bytes, 1);
                    Export loan = owner.lend(bytes);
                    owner.link.await();
                    ASSERT_OK(loan.revoke(long_enough));
                    fill_pattern(bytes, 2);
                    owner.link.await();
                    ASSERT_TRUE(has_pattern(bytes, 2));
                  }
                }};
  for (int round = 0; round < rounds; ++round) {
    const Bytes handle = side.next_handle();
    Bytes bytes = patterned(size, 1);
    const auto transfer = [&] {
      return round % 2 == 0 ? side.peer.read(handle, 0, bytes) : side.peer.write(handle, 0, bytes);
    };
    ASSERT_OK(transfer());
    side.resume();
    Result<void> result;
    while ((result = transfer())) ASSERT_TRUE(round % 2 != 0 || has_pattern(bytes, 1));
    ASSERT_FAILS(result, Errc::stale);
    side.resume();
  }
  EXPECT_TRUE(side.owner.succeeds());
}

TEST_P(Suite, RefusesRangesOutsideTheBufferAndBadLocalBuffers) {
  Borrower side{way(), lends(1000)};
  const Bytes handle = side.next_handle();
  Bytes bytes(10);
  for (const std::size_t offset : {991UL, 1000UL, 1001UL, SIZE_MAX - 4, SIZE_MAX}) {
    EXPECT_FAILS(side.peer.read(handle, offset, bytes), Errc::invalid, "of 1000 bytes");
    EXPECT_FAILS(side.peer.write(handle, offset, bytes), Errc::invalid, "of 1000 bytes");
  }
  EXPECT_FAILS(side.peer.read(handle, 0, Buffer{nullptr, 10}), Errc::invalid);
  EXPECT_FAILS(side.peer.write(handle, 0, Buffer{Memory::host, SIZE_MAX - 4, 10}), Errc::invalid);
  EXPECT_FAILS(side.peer.read(handle, 0, std::as_const(bytes)), Errc::denied, "read-only");
  EXPECT_TRUE(side.sees(handle, 1000, 1));
  side.finish();
}

TEST_P(Suite, RefusesTheWrongAccess) {
  Borrower side{way(), [](Owner& owner) {
                  const auto bytes = owner.allocate(100, 1);
                  const Export readable = owner.lend(bytes, Access::remote_read);
                  const Export writable = owner.lend(bytes, Access::remote_write);
                  owner.link.await();
                  EXPECT_TRUE(has_pattern(bytes, 1));
                }};
  const Bytes readable = side.next_handle();
  const Bytes writable = side.next_handle();
  Bytes bytes(100);
  EXPECT_FAILS(side.peer.write(readable, 0, bytes), Errc::denied, "remote_write");
  EXPECT_FAILS(side.peer.map(readable, read_write), Errc::denied, "remote_write");
  EXPECT_FAILS(side.peer.map(readable, Access::local_write), Errc::denied, "remote_write");
  EXPECT_FAILS(side.peer.read(writable, 0, bytes), Errc::denied, "remote_read");
  EXPECT_FAILS(side.peer.map(writable, Access::none), Errc::denied, "remote_read");
  EXPECT_FAILS(side.peer.map(writable, Access::remote_atomic), Errc::denied, "remote_atomic");
  side.finish();
}

TEST_P(Suite, RefusesAnotherPeersHandleAndGarbage) {
  Borrower side{way(), lends(100)};
  const Bytes handle = side.next_handle();
  Bytes bytes(100);
  Side other{{.mechanisms = way()}};
  const Export foreign = must(other.endpoint.share(other.allocate(100, 1), read_write));
  EXPECT_FAILS(side.peer.read(foreign.handle(), 0, bytes), Errc::invalid, "another endpoint");
  EXPECT_FAILS(side.peer.read(side.address, 0, bytes), Errc::invalid, "not a pinyard export");
  EXPECT_FAILS(side.peer.read(patterned(MiB, 1), 0, bytes), Errc::invalid, "limit");

  for (std::size_t size = 0; size < handle.size(); ++size) {
    const Wire cut = Wire{handle}.first(size);
    ASSERT_FAILS(side.peer.write(cut, 0, bytes), size < 8 ? Errc::invalid : Errc::corrupt);
  }
  for (std::size_t bit = 0; bit < 8 * handle.size(); ++bit) {
    Bytes garbled = handle;
    garbled[bit / 8] ^= std::byte{1} << bit % 8;
    ASSERT_FAILS(side.peer.write(garbled, 0, bytes), bit < 24   ? Errc::invalid
                                                     : bit < 32 ? Errc::unsupported
                                                                : Errc::corrupt);
  }
  EXPECT_TRUE(side.sees(handle, 100, 1));
  side.finish();
}

TEST_P(Suite, AnOwnerKilledMidTransferIsGone) {
  constexpr std::size_t size = 8 * MiB;
  for (int round = 0; round < 6; ++round) {
    Borrower side{way(), lends(size)};
    const Bytes handle = side.next_handle();
    Bytes bytes(size);
    ASSERT_OK(side.peer.read(handle, 0, bytes));
    const Bytes expected = bytes;
    const std::jthread killer{[pid = side.owner.pid(), round] {
      std::this_thread::sleep_for(round * 700us);
      ::kill(pid, SIGKILL);
    }};
    const bool reads = round % 2 == 0;
    Result<void> result;
    while (
        (result = reads ? side.peer.read(handle, 0, bytes) : side.peer.write(handle, 0, bytes))) {
      ASSERT_TRUE(!reads || std::memcmp(bytes.data(), expected.data(), size) == 0);
    }
    EXPECT_FAILS(result, Errc::gone);
  }
}

TEST_P(Suite, ADeadOwnerIsGoneAtOnce) {
  Borrower side{way(), lends(100)};
  const Bytes handle = side.next_handle();
  ASSERT_TRUE(side.sees(handle, 100, 1));
  side.owner.kill();
  Bytes bytes(100);
  EXPECT_FAILS(side.peer.read(handle, 0, bytes), Errc::gone, "process has ended");
  EXPECT_FAILS(side.peer.write(handle, 0, bytes), Errc::gone);
  EXPECT_FAILS(side.peer.map(handle, read_write), Errc::gone);
  EXPECT_FAILS(side.endpoint.connect(side.address), Errc::gone);
}

TEST_P(Suite, AViewAliasesAndHoldsOffRevokeOrMapFails) {
  Borrower side{way(), [](Owner& owner) {
                  const auto bytes = owner.allocate(70000, 1).subspan(3);
                  Export loan = owner.lend(bytes);
                  owner.pause();
                  if (!maps()) return;
                  EXPECT_TRUE(has_pattern(bytes, 2));
                  fill_pattern(bytes, 3);
                  EXPECT_FAILS(loan.revoke(10ms), Errc::timed_out, "1 peer is still viewing");
                  owner.pause();
                  EXPECT_OK(loan.revoke(long_enough));
                }};
  const Bytes handle = side.next_handle();
  side.await_pause();
  if (!maps()) {
    EXPECT_FAILS(side.peer.map(handle, read_write), Errc::unsupported, "shared Pool");
    return side.finish();
  }
  View view = must(side.peer.map(handle, read_write));
  EXPECT_TRUE(must(side.peer.map(handle, Access::remote_read)).buffer().read_only());
  EXPECT_EQ(view.buffer().size(), 69997U);
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 1, 3));
  fill_pattern(view.buffer().writable_bytes(), 2);
  EXPECT_FALSE(view.stale());
  side.peer.reset();  // the View keeps what it needs
  side.endpoint.reset();
  side.step();
  EXPECT_TRUE(view.stale());
  EXPECT_TRUE(has_pattern(view.buffer().bytes(), 3));
  side.resume();
  std::jthread{[&] { view.reset(); }}.join();
  EXPECT_TRUE(side.owner.succeeds());
}

// Ordinary memory stands in for a window: what counts is that it goes through pinyard::copy.
TEST_P(Suite, TheLocalBufferNeedNotBeHostMemory) {
  constexpr std::size_t size = 2 * MiB + 11;
  Borrower side{way(), lends(size)};
  const Bytes handle = side.next_handle();
  Bytes bytes(size);
  const Buffer window{Memory::mmio, Buffer{bytes}.address(), size};
  ASSERT_OK(side.peer.read(handle, 0, window));
  EXPECT_TRUE(has_pattern(bytes, 1));
  fill_pattern(bytes, 2);
  ASSERT_OK(side.peer.write(handle, 0, window));
  EXPECT_TRUE(side.sees(handle, size, 2));
  side.finish();
}

}  // namespace
}  // namespace pinyard::test

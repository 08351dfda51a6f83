// Lists of pieces, and the time-out of a connection, through every mechanism.
#include <csignal>
#include <cstring>
#include <random>
#include <thread>

#include "owner.hpp"

namespace pinyard::test {
namespace {

class Lists : public EachMechanism {
 protected:
  static constexpr std::size_t size = 6 * MiB;

  // One process on both sides, so that a model can look at the owner's bytes.
  struct Loan : Side {
    Loan() : Side{{.mechanisms = way()}} {}
    std::span<std::byte> lent = allocate(size, 1);
    Export loan = must(endpoint.share(lent, read_write));
    Peer peer = must(endpoint.connect(endpoint.address()));
  };

  // Rows of any length and stride, some empty, that may overlap on either side. A list of 1, 101,
  // 201 and so on has single rows only, which take a shorter path.
  static std::vector<Piece> random_list(std::size_t count, std::size_t longest, Buffer local) {
    std::mt19937_64 random{count};
    std::vector<Piece> pieces(count);
    for (Piece& piece : pieces) {
      const std::size_t length = random() % (longest + 1);
      const auto stride = [&] { return random() % 3 == 0 ? 0 : random() % (2 * length + 1); };
      const std::size_t rows = count % 100 == 1 || random() % 2 == 0 ? 1 : random() % 5;
      const std::size_t room = size - 2 * length * std::max<std::size_t>(rows, 1);
      piece = {random() % room, must(local.slice(random() % room, length)), rows, stride(),
               stride()};
    }
    return pieces;
  }

  // Calls `copy(offset there, offset here, size)` for each row, in order.
  template <class Copy>
  static void model(const std::vector<Piece>& pieces, Buffer local, Copy copy) {
    for (const Piece& piece : pieces) {
      const std::size_t length = piece.local.size();
      for (std::size_t row = 0; row < piece.count; ++row) {
        copy(piece.offset + row * (piece.stride != 0 ? piece.stride : length),
             piece.local.address() - local.address() +
                 row * (piece.local_stride != 0 ? piece.local_stride : length),
             length);
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Share, Lists, Lists::all(), Lists::name_of);

TEST_P(Lists, MoveJustTheirRowsInOrder) {
  Loan side;
  Bytes here = patterned(size, 2);
  const Export all = must(side.endpoint.share_all(read_write));
  struct Shape {
    std::size_t count;
    std::size_t longest;
    Memory memory = Memory::host;
    bool by_address = false;
    const char* settings = "copy.stream_from=1G";
  };
  for (const Shape& shape :
       {Shape{1, 1000}, Shape{5000, 70}, Shape{2001, 300}, Shape{101, 9000}, Shape{1500, 3000},
        Shape{9, 600'000}, Shape{40, 20'000, Memory::host, false, "copy.stream_from=4K"},
        Shape{30, 500, Memory::mmio}, Shape{300, 900, Memory::host, true}}) {
    SCOPED_TRACE(shape.count);
    must(configure(shape.settings));
    const Buffer local{shape.memory, Buffer{here}.address(), size};
    const std::vector<Piece> pieces = random_list(shape.count, shape.longest, local);
    std::vector<Piece> sent = pieces;
    for (Piece& piece : sent) piece.offset += shape.by_address ? Buffer{side.lent}.address() : 0;
    const Wire handle = (shape.by_address ? all : side.loan).handle();

    Bytes expected = here;
    model(pieces, local, [&](auto there, auto at, auto bytes) {
      std::memcpy(&expected[at], &side.lent[there], bytes);
    });
    ASSERT_OK(side.peer.read(handle, sent));
    ASSERT_EQ(std::memcmp(here.data(), expected.data(), size), 0);

    std::memcpy(here.data(), &side.lent[size / 2 - shape.count],
                size / 2);  // or it would write back what it read
    std::memcpy(&here[size / 2], &side.lent[shape.count], size / 2);
    expected = copy_of(side.lent);
    model(pieces, local, [&](auto there, auto at, auto bytes) {
      std::memcpy(&expected[there], &here[at], bytes);
    });
    ASSERT_OK(side.peer.write(handle, sent));
    must(side.endpoint.share(side.lent, read_write));  // shows TSan that the relay has finished
    ASSERT_EQ(std::memcmp(side.lent.data(), expected.data(), size), 0);
  }
}

TEST_P(Lists, OneBadPieceRefusesAllBeforeAnyByteMoves) {
  Loan side;
  Bytes here = patterned(1000, 2);
  const Buffer ten{here.data(), 10};
  const Wire handle = side.loan.handle();
  for (const Piece& bad :
       {Piece{size - 9, ten}, Piece{SIZE_MAX - 4, ten}, Piece{size + 1, {}},
        Piece{size - 29, ten, 3}, Piece{0, ten, 2, size - 9}, Piece{0, ten, SIZE_MAX},
        Piece{0, ten, (1UL << 63U) + 1, 2, 2}, Piece{0, ten, 3, SIZE_MAX / 2 + 1},
        Piece{0, ten, 2, 0, SIZE_MAX - 20}, Piece{0, Buffer{nullptr, 10}}}) {
    const Piece pieces[] = {{0, here}, bad};
    EXPECT_FAILS(side.peer.read(handle, pieces), Errc::invalid, "piece 1");
    EXPECT_FAILS(side.peer.write(handle, pieces), Errc::invalid, "piece 1");
  }
  const Piece constant[] = {{0, here}, {0, std::as_const(here)}};
  EXPECT_FAILS(side.peer.read(handle, constant), Errc::denied, "read-only");
  const Export all = must(side.endpoint.share_all(read_write));
  const Piece huge[] = {{0, here}, {0, here, 1UL << 60U, 1, 1}};
  EXPECT_FAILS(side.peer.read(all.handle(), huge), Errc::invalid, "overflow");
  const Export readable = must(side.endpoint.share(side.lent, Access::remote_read));
  EXPECT_FAILS(side.peer.write(readable.handle(), constant), Errc::denied, "remote_write");
  EXPECT_TRUE(has_pattern(here, 2) && has_pattern(side.lent.first(1000), 1));

  const Piece empty[] = {{size, {}}, {0, ten, 0}, {0, {}, SIZE_MAX, SIZE_MAX}};
  EXPECT_OK(side.peer.read(handle, empty));
  EXPECT_OK(side.peer.write(handle, {}));
  const Piece last[] = {{size - 30, ten, 3}, {0, ten, 2, size - 10}};
  EXPECT_OK(side.peer.read(handle, last));
  ASSERT_OK(side.loan.revoke(0s));
  EXPECT_FAILS(side.peer.read(handle, empty), Errc::stale);
}

class ListsWithHoles : public EachMechanism {};  // a pool has none
INSTANTIATE_TEST_SUITE_P(Share, ListsWithHoles, testing::Values("xpmem", "cma", "relay"),
                         Lists::name_of);

TEST_P(ListsWithHoles, EndWithAnError) {
  Borrower side{way(), [](Owner& owner) {
                  const auto bytes = owner.allocate(MiB, 1);
                  ASSERT_NE(::mmap(&bytes[512 * KiB], os::page_size(), PROT_NONE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                            MAP_FAILED);
                  const Export loan = owner.lend(bytes);
                  owner.link.await();
                }};
  const Bytes handle = side.next_handle();
  Bytes bytes(900);
  const Piece pieces[] = {{0, {bytes.data(), 100}, 9, 128 * KiB - 100}};
  const Piece into_hole[] = {{0, {bytes.data(), 100}, 8, 128 * KiB}};
  EXPECT_OK(side.peer.read(handle, pieces));
  EXPECT_FAILS(side.peer.read(handle, into_hole), Errc::invalid, "unmapped or protected");
  EXPECT_TRUE(has_pattern(std::span{bytes}.subspan(300, 100), 1, 384 * KiB));
  EXPECT_FAILS(side.peer.write(handle, into_hole), Errc::invalid, "unmapped or protected");
  side.finish();
}

TEST(List, HasALimit) {
  Side own{{.mechanisms = "mapped"}};
  const Export loan = must(own.endpoint.share(own.allocate(10, 1), read_write));
  Peer peer = must(own.endpoint.connect(own.endpoint.address()));
  Bytes byte(1);
  const std::vector<Piece> pieces(max_pieces + 1, Piece{0, byte});
  EXPECT_FAILS(peer.read(loan.handle(), pieces), Errc::invalid, "limit is 1048576");
  EXPECT_OK(peer.read(loan.handle(), std::span{pieces}.first(max_pieces)));
}

TEST(List, ByAddressMayReachSeveralPoolsAndTheHeap) {
  for (const std::string_view mechanisms : {"mapped", "mapped,relay"}) {
    Endpoint endpoint = must(Endpoint::create({.mechanisms = mechanisms}));
    const Export all = must(endpoint.share_all(read_write));
    Peer peer = must(endpoint.connect(endpoint.address()));
    const Pool pools[] = {must(Pool::create({.size = MiB, .shared = true})),
                          must(Pool::create({.size = MiB, .shared = true}))};
    Bytes heap(100);
    const Bytes source = patterned(100, 1);
    std::vector<Piece> pieces{{pools[0].extent().address(), source},
                              {pools[1].extent().address(), source}};
    if (mechanisms != "mapped") pieces.push_back({Buffer{heap}.address(), source});
    ASSERT_OK(peer.write(all.handle(), pieces));
    for (const Piece& piece : pieces) {
      EXPECT_TRUE(has_pattern(Buffer{Memory::host, piece.offset, 100}.bytes(), 1));
    }
  }
}

// With the setting at a day, only the time-out of connect() can end these waits.
TEST(ConnectWithin, BoundsTheCallAndEachLaterWaitOfThatPeer) {
  must(configure("share.timeout_ms=86400000"));
  for (const std::string_view mechanism : {"mapped", "relay"}) {
    Borrower side{mechanism, lends(100)};
    const Bytes handle = side.next_handle();
    Peer peer;
    ASSERT_TRUE(eventually([&] {
      peer = side.endpoint.connect(side.address, 100ms).value_or(Peer{});
      return static_cast<bool>(peer);
    }));
    side.stop_owner();
    for (const std::chrono::nanoseconds wait : {-1ms, 0ms, 20ms}) {
      EXPECT_FAILS(side.endpoint.connect(side.address, wait), Errc::timed_out, "connect()");
    }
    std::vector<std::jthread> readers(3);
    for (std::jthread& reader : readers) {
      reader = std::jthread{[&] {
        Bytes bytes(100);
        EXPECT_FAILS(peer.read(handle, 0, bytes), Errc::timed_out, "connect()");
      }};
    }
    readers.clear();
    ASSERT_EQ(::kill(side.owner.pid(), SIGCONT), 0);
    Bytes bytes(100);
    EXPECT_TRUE(eventually([&] { return static_cast<bool>(peer.read(handle, 0, bytes)); }));
    EXPECT_TRUE(has_pattern(bytes, 1));
    EXPECT_OK(side.endpoint.connect(side.address, std::chrono::nanoseconds::max()));
    side.finish();
  }
}

TEST(ConnectWithin, ARelayedWriteThatTimedOutDoesNotLandLater) {
  Borrower side{"relay", lends(100)};
  const Bytes handle = side.next_handle();
  ASSERT_TRUE(side.sees(handle, 100, 1));
  side.stop_owner();
  must(configure("share.timeout_ms=20"));
  Bytes bytes(100);
  EXPECT_FAILS(side.peer.write(handle, 0, bytes), Errc::timed_out);
  must(configure("share.timeout_ms=30000"));
  ASSERT_EQ(::kill(side.owner.pid(), SIGCONT), 0);
  EXPECT_TRUE(side.sees(handle, 100, 1));
  side.finish();
}

}  // namespace
}  // namespace pinyard::test

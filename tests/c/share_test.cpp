#include <cstring>

#include "c/handles.hpp"

namespace pinyard::test {
namespace {

class CShareTest : public testing::Test {
 protected:
  void lend_and_connect(const char* mechanisms, pinyard_buffer buffer, pinyard_access access) {
    const pinyard_endpoint_options options{.struct_size = sizeof options, .mechanisms = mechanisms};
    ASSERT_C_OK(pinyard_endpoint_create(&options, endpoint.out()));
    ASSERT_C_OK(pinyard_endpoint_share(endpoint, buffer, access, nullptr, loan.out()));
    std::size_t address_size = 0;
    const void* address = pinyard_endpoint_address(endpoint, &address_size);
    ASSERT_C_OK(pinyard_endpoint_connect(endpoint, address, address_size, peer.out()));
    const void* bytes = pinyard_export_handle(loan, &size);
    std::memcpy(handle, bytes, size);
  }

  CEndpoint endpoint;
  CExport loan;
  CPeer peer;
  char handle[PINYARD_MAX_HANDLE_SIZE] = {};
  std::size_t size = 0;
};

TEST_F(CShareTest, ReadsAndWritesByTheChosenMechanism) {
  char lent[] = "abcdef";
  lend_and_connect("relay", pinyard_host(lent, 6),
                   PINYARD_ACCESS_REMOTE_READ | PINYARD_ACCESS_REMOTE_WRITE);
  const char* mechanism = nullptr;
  ASSERT_C_OK(pinyard_peer_mechanism(peer, handle, size, &mechanism));
  EXPECT_STREQ(mechanism, "relay");
  EXPECT_C_OK(pinyard_peer_supports(peer, "relay"));
  EXPECT_NE(pinyard_peer_supports(peer, "cma"), PINYARD_OK);

  char got[4] = "";
  ASSERT_C_OK(pinyard_peer_write(peer, handle, size, 2, pinyard_host_const("XY", 2)));
  ASSERT_C_OK(pinyard_peer_read(peer, handle, size, 1, pinyard_host(got, 3)));
  EXPECT_STREQ(got, "bXY");
  EXPECT_C_FAILS(pinyard_peer_read(peer, handle, size - 1, 0, pinyard_host(got, 3)),
                 PINYARD_CORRUPT);
  loan.reset();
  EXPECT_C_FAILS(pinyard_peer_read(peer, handle, size, 0, pinyard_host(got, 3)), PINYARD_STALE);
}

TEST_F(CShareTest, MovesListsOverAConnectionWithATimeOut) {
  char lent[] = "abcdefgh";
  lend_and_connect(nullptr, pinyard_host(lent, 8),
                   PINYARD_ACCESS_REMOTE_READ | PINYARD_ACCESS_REMOTE_WRITE);
  std::size_t address_size = 0;
  const void* address = pinyard_endpoint_address(endpoint, &address_size);
  CPeer timed;
  ASSERT_C_OK(pinyard_endpoint_connect_within(endpoint, address, address_size, 60'000'000'000,
                                              timed.out()));

  char got[] = "......";
  pinyard_piece pieces[] = {{1, pinyard_host(got, 1), 3, 3, 2},
                            {0, pinyard_host(got + 5, 1), 1, 0, 0}};
  ASSERT_C_OK(pinyard_peer_read_list(timed, handle, size, pieces, 2));
  EXPECT_STREQ(got, "b.e.ha");
  pieces[0].local = pinyard_host_const("X-Y-Z", 1);
  ASSERT_C_OK(pinyard_peer_write_list(timed, handle, size, pieces, 1));
  EXPECT_STREQ(lent, "aXcdYfgZ");

  EXPECT_C_OK(pinyard_peer_read_list(timed, handle, size, nullptr, 0));
  EXPECT_C_FAILS(pinyard_peer_read_list(timed, handle, size, nullptr, 1), PINYARD_INVALID);
  EXPECT_C_FAILS(pinyard_peer_write_list(timed, handle, size, pieces, SIZE_MAX), PINYARD_INVALID);
  pieces[0].count = 4;
  EXPECT_C_FAILS(pinyard_peer_write_list(timed, handle, size, pieces, 1), PINYARD_INVALID);
}

TEST_F(CShareTest, AViewAliasesABlockUntilItIsRevoked) {
  CPool pool;
  CBlock block;
  CView view;
  ASSERT_C_OK(pinyard_pool_from_hints("size=1M,shared", pool.out()));
  ASSERT_C_OK(pinyard_pool_allocate(pool, 100, 0, block.out()));
  lend_and_connect(nullptr, pinyard_block_buffer(block), PINYARD_ACCESS_REMOTE_READ);
  const pinyard_map_options options{.struct_size = sizeof options};
  EXPECT_C_FAILS(
      pinyard_peer_map(peer, handle, size, PINYARD_ACCESS_REMOTE_WRITE, &options, view.out()),
      PINYARD_DENIED);
  ASSERT_C_OK(
      pinyard_peer_map(peer, handle, size, PINYARD_ACCESS_REMOTE_READ, &options, view.out()));

  std::strcpy(static_cast<char*>(pinyard_block_buffer(block).address), "later");
  EXPECT_STREQ(static_cast<char*>(pinyard_view_buffer(view).address), "later");
  EXPECT_EQ(pinyard_view_buffer(view).flags, PINYARD_BUFFER_READ_ONLY);
  EXPECT_FALSE(pinyard_view_stale(view));
  EXPECT_C_FAILS(pinyard_export_revoke(loan, 0), PINYARD_TIMED_OUT);
  EXPECT_TRUE(pinyard_view_stale(view));
  view.reset();
  EXPECT_C_OK(pinyard_export_revoke(loan, PINYARD_FOREVER));
}

TEST_F(CShareTest, SharesByAddress) {
  char text[] = "abcdef";
  lend_and_connect("mapped,relay", pinyard_host(text, 6), PINYARD_ACCESS_REMOTE_READ);
  CExport all;
  ASSERT_C_OK(pinyard_endpoint_share_all(endpoint, PINYARD_ACCESS_REMOTE_READ, all.out()));
  const void* bytes = pinyard_export_handle(all, &size);
  CPool pool;
  CBlock block;
  ASSERT_C_OK(pinyard_pool_from_hints("size=1M,shared", pool.out()));
  ASSERT_C_OK(pinyard_pool_allocate(pool, 100, 0, block.out()));
  const pinyard_buffer target = pinyard_block_buffer(block);
  const auto in_pool = reinterpret_cast<std::size_t>(target.address);
  const auto on_stack = reinterpret_cast<std::size_t>(text);

  const char* mechanism = nullptr;
  ASSERT_C_OK(pinyard_peer_mechanism_at(peer, bytes, size, on_stack, 7, &mechanism));
  EXPECT_STREQ(mechanism, "relay");
  ASSERT_C_OK(pinyard_peer_read(peer, bytes, size, on_stack, pinyard_host(target.address, 7)));
  CView view;
  EXPECT_C_FAILS(pinyard_peer_map_range(peer, bytes, size, on_stack, 7, 0, nullptr, view.out()),
                 PINYARD_UNSUPPORTED);
  ASSERT_C_OK(pinyard_peer_map_range(peer, bytes, size, in_pool + 2, 5, 0, nullptr, view.out()));
  EXPECT_STREQ(static_cast<char*>(pinyard_view_buffer(view).address), "cdef");
}

}  // namespace
}  // namespace pinyard::test

// An endpoint with 100,000 exports at once.
#include <vector>

#include <pinyard/share.hpp>

#include "pool/fixtures.hpp"
#include "scale/footprint.hpp"

namespace pinyard::test {
namespace {

class ManyExports : public testing::Test {
 protected:
  static constexpr std::size_t count = 100'000;

  ManyExports() {
    for (std::size_t index = 0; index < count; ++index) blocks[index] = stamped(pool, index);
    const Footprint footprint;
    for (std::size_t index = 0; index < count; ++index) {
      loans[index] = must(endpoint.share(blocks[index].buffer(), Access::remote_read));
    }
    footprint.expect_at_most(512, count, "exports");
  }

  // Nothing if the loan has ended.
  static std::optional<std::uint64_t> stamp_through(Peer& peer, const Export& loan) {
    std::uint64_t number = 0;
    const auto outcome = peer.read(loan.handle(), 0, {&number, sizeof number});
    if (outcome) return number;
    EXPECT_EQ(outcome.error().code(), Errc::stale);
    return std::nullopt;
  }

  Pool pool = shared_pool();
  std::vector<Block> blocks{count};
  Endpoint endpoint = must(Endpoint::create());
  std::vector<Export> loans{count};
};

TEST_F(ManyExports, AreReadByAnotherProcessUntilEachIsRevoked) {
  for (std::size_t index = 1; index < count; index += 2) must(loans[index].revoke(long_wait));
  const std::vector<std::byte> address{endpoint.address().begin(), endpoint.address().end()};
  EXPECT_TRUE(in_child([&] {
    Peer peer = must(must(Endpoint::create()).connect(address));
    ASSERT_EQ(stamp_through(peer, loans[0]), 0U);  // maps the pool
    const Footprint footprint;
    for (std::size_t index = 0; index < count; ++index) {
      const auto number = stamp_through(peer, loans[index]);
      ASSERT_TRUE(index % 2 == 0 ? number == index : !number) << index;
    }
    footprint.expect_at_most(128, count, "reads");  // of which the block itself is 64
  }));
}

TEST_F(ManyExports, AreAllViewedAtOnce) {
  Peer peer = must(endpoint.connect(endpoint.address()));
  std::vector<View> views(count);
  ASSERT_EQ(stamp_through(peer, loans[0]), 0U);  // maps the pool
  const Footprint footprint;
  for (std::size_t index = 0; index < count; ++index) {
    views[index] = must(peer.map(loans[index].handle(), Access::remote_read));
  }
  footprint.expect_at_most(64, count, "views");

  EXPECT_FAILS(loans.back().revoke(no_wait), Errc::timed_out);
  for (std::size_t index = 0; index < count; ++index) {
    ASSERT_EQ(std::memcmp(views[index].buffer().bytes().data(), &index, sizeof index), 0) << index;
    ASSERT_EQ(views[index].stale(), index == count - 1) << index;
    views[index].reset();
    must(loans[index].revoke(no_wait));
  }
}

}  // namespace
}  // namespace pinyard::test

#include <pinyard/detail/hints.hpp>

#include "base/arithmetic.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

using detail::parse_hints;

TEST(Hints, EveryKeyIsReadAsPeopleTypeIt) {
  const PoolOptions options = must(parse_hints(
      " Size = 1.5G , SHARED; Page-Size=2 MiB,\r\n node=1, heap = Bump, memory=CUDA, device=3,"
      "path=\"/Mixed Case/a,b=c\","));
  EXPECT_EQ(options.size, 3 * GiB / 2);
  EXPECT_TRUE(options.shared);
  EXPECT_EQ(options.page_size, 2 * MiB);
  EXPECT_EQ(options.node, 1);
  EXPECT_EQ(options.heap, Heap::bump);
  EXPECT_EQ(options.memory, Memory::cuda);
  EXPECT_EQ(options.device, 3);
  EXPECT_EQ(options.path, "/Mixed Case/a,b=c");
  EXPECT_FALSE(must(parse_hints("shared=No,heap=auto")).shared);
}

TEST(Hints, NoneIsLostAfterSeveralSeparators) {
  for (const char* text : {"size=1M;;shared", "size=1M, ;shared", "size=1M,,shared"}) {
    EXPECT_TRUE(must(parse_hints(text)).shared) << text;
  }
}

TEST(Hints, SpacesMaySeparateThem) {
  const PoolOptions options =
      must(parse_hints("size = 2 MiB shared page size=4K path=/my pools/a"));
  EXPECT_EQ(options.size, 2 * MiB);
  EXPECT_TRUE(options.shared);
  EXPECT_EQ(options.page_size, 4 * KiB);
  EXPECT_EQ(options.path, "/my pools/a");
}

TEST(Hints, MistakesAreNamed) {
  EXPECT_FAILS(parse_hints("size=1M,pagesize=2M"), Errc::invalid, "did you mean page_size?");
  EXPECT_FAILS(parse_hints("heap=slap"), Errc::invalid, "did you mean slab?");
  EXPECT_FAILS(parse_hints("size=big"), Errc::invalid, "the hint size: \"big\"");
  EXPECT_FAILS(parse_hints("size=1,5G"), Errc::invalid, "\"5G\" is unknown");
  EXPECT_FAILS(parse_hints("path=/pools/a;#2,shared"), Errc::invalid, "\"#2\" is unknown");
  EXPECT_FAILS(parse_hints("path"), Errc::invalid, "needs a value");
  EXPECT_FAILS(parse_hints("size=1M,size=2M"), Errc::invalid, "twice");
  EXPECT_FAILS(parse_hints("device=-1"), Errc::invalid, "between 0");
  EXPECT_FAILS(parse_hints("node=0,near=eth0"), Errc::invalid, "leave node out");
  EXPECT_FAILS(parse_hints(std::string(8193, ' ')), Errc::invalid, "limit of 8192");
}

TEST(Hints, MakeAPool) {
  Pool pool = must(Pool::from_hints("size=8MB, shared"));
  EXPECT_GE(pool.stats().capacity, 8 * MiB);
  EXPECT_FALSE(pool.descriptor().empty());
  EXPECT_FAILS(Pool::from_hints("shared"), Errc::invalid, "size");
}

// hwloc reads a described machine here: nodes 0 and 1 have a socket each, and node 2 is fast memory
// on the second, beside a network card.
TEST(Hints, HwlocChoosesTheNode) {
#if defined(TOPOLOGY)
  ::setenv("HWLOC_XMLFILE", TOPOLOGY, 1);
  EXPECT_EQ(must(parse_hints("near=eth0")).node, 0);
  EXPECT_EQ(must(parse_hints("near=MLX5_0")).node, 1);
  EXPECT_EQ(must(parse_hints("near=81:00.0")).node, 1);
  EXPECT_EQ(must(parse_hints("near=0000:81:00.0, high_bandwidth")).node, 2);
  EXPECT_FAILS(parse_hints("near=eth0,high_bandwidth"), Errc::unsupported, "no high-bandwidth");
  EXPECT_FAILS(parse_hints("near=eth9"), Errc::invalid, "eth0 or mlx5_0");
#else
  EXPECT_FAILS(parse_hints("near=eth0"), Errc::unsupported, "hwloc");
#endif
}

}  // namespace
}  // namespace pinyard::test

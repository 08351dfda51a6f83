// Shared memory is cached if its file is sealed, or if the caller vouches for it.
#include <fcntl.h>
#include <unistd.h>

#include "os/descriptor.hpp"
#include "os/kernel_abi.hpp"
#include "support/hole.hpp"
#include "support/restrictions.hpp"
#include "watch/fixture.hpp"

namespace pinyard::test {
namespace {

constexpr int keeping_seals = F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE;

struct MappedMemfd {
  explicit MappedMemfd(int seals = 0, int sharing = MAP_SHARED) {
    EXPECT_EQ(ftruncate(file.get(), std::ssize(plot.bytes())), 0);
    EXPECT_NE(mmap(page(0), plot.bytes().size(), read_write, sharing | MAP_FIXED, file.get(), 0),
              MAP_FAILED);
    EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
  }
  std::byte* page(std::size_t number) const { return &plot.bytes()[pages(number)]; }
  bool can_lose_pages() const {
    const long size = std::ssize(plot.bytes());
    return fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size) == 0 ||
           madvise(page(0), pages(1), MADV_REMOVE) == 0 || ftruncate(file.get(), 0) == 0;
  }

  os::Descriptor file{memfd_create("arena", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  Plot plot{pages(4)};
};

class SealedMemfd : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_USERFAULTFD(); }
};

TEST_F(SealedMemfd, IsCachedExactlyIfTheKernelRefusesToTakeItsPages) {
  for (const Watch mode : {Watch::strict, Watch::automatic}) {
    auto cache = snapshot_cache(mode);
    for (const int seals : {0, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL,
                            F_SEAL_FUTURE_WRITE | F_SEAL_GROW, keeping_seals}) {
      const MappedMemfd arena{seals};
      const bool cached = caches_afresh(cache, arena.page(0));
      EXPECT_EQ(cached, seals == keeping_seals) << seals;
      EXPECT_NE(cached, arena.can_lose_pages()) << seals;
    }
  }
}

TEST_F(SealedMemfd, IsCachedOnceItHasBeenSealedButNotAsAPrivateCopy) {
  auto cache = snapshot_cache();
  const MappedMemfd arena;
  EXPECT_FALSE(caches_afresh(cache, arena.page(0)));
  ASSERT_EQ(fcntl(arena.file.get(), F_ADD_SEALS, keeping_seals), 0);
  EXPECT_TRUE(caches_afresh(cache, arena.page(0)));
  EXPECT_FALSE(caches_afresh(cache, MappedMemfd{keeping_seals, MAP_PRIVATE}.page(0)));
}

TEST_F(SealedMemfd, AnotherFileUnderItsOldDescriptorProvesNothing) {
  auto cache = snapshot_cache();
  const MappedMemfd open;
  const MappedMemfd sealed{keeping_seals};
  EXPECT_FALSE(caches_afresh(cache, open.page(0)));
  ASSERT_GE(dup2(sealed.file.get(), open.file.get()), 0);
  EXPECT_FALSE(caches_afresh(cache, open.page(0)));
}

TEST_F(SealedMemfd, StaysCachedAfterItsDescriptorIsClosed) {
  EXPECT_TRUE(in_child([] {
    become_ordinary_user();
    auto cache = snapshot_cache();
    MappedMemfd arena{keeping_seals};
    ASSERT_TRUE(caches_afresh(cache, arena.page(0)));
    arena.file.reset();
    EXPECT_TRUE(caches_afresh(cache, arena.page(3)));
  }));
}

TEST(Vouching, CachesOneRangeInEveryModeUntilItEnds) {
  for (const Mode mode :
       {Mode::automatic, Mode::strict, Mode::userfaultfd_denied, Mode::no_watcher}) {
    EXPECT_TRUE(in_child([&] {
      auto cache = snapshot_cache(enter(mode));
      const MappedMemfd arena;
      Vouch vouch = must(vouch_for({arena.page(1) + 1, pages(1)}));
      EXPECT_TRUE(caches_afresh(cache, arena.page(1)));
      EXPECT_TRUE(caches_afresh(cache, arena.page(2)));
      EXPECT_FALSE(caches_afresh(cache, arena.page(0)));
      EXPECT_FALSE(caches_afresh(cache, arena.page(3)));
      pages_lost(arena.page(1), 1);
      EXPECT_TRUE(caches_afresh(cache, arena.page(1)));

      const auto held = must(cache.acquire({arena.page(1), 1}, Access::none));
      vouch.reset();
      EXPECT_FALSE(vouch);
      EXPECT_TRUE(held.stale());
      EXPECT_FALSE(caches_afresh(cache, arena.page(1)));
      EXPECT_FALSE(caches_afresh(cache, arena.page(2)));
    })) << mode;
  }
}

TEST(Vouching, GivesUpNoWatching) {
  SKIP_WITHOUT_USERFAULTFD();
  auto cache = snapshot_cache();
  const Plot plot{pages(1)};
  Vouch vouch = must(vouch_for(plot.bytes()));
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(follows_an_unmap(cache));
    ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
    call(Via::instruction, SYS_madvise, plot.bytes().data(), 1, MADV_DONTNEED);
    EXPECT_FALSE(cache.find(plot.bytes(), Access::none));
    vouch.reset();
  }
}

TEST(Vouching, RefusesWhatItCannotTake) {
  const Plot plot{pages(2)};
  EXPECT_FAILS(vouch_for({}), Errc::invalid);
  EXPECT_FAILS(vouch_for({plot.bytes().data(), SIZE_MAX}), Errc::invalid);
  EXPECT_FAILS(vouch_for(pages_with_a_hole()), Errc::invalid, "not mapped");
  EXPECT_FAILS(vouch_for({Memory::cuda, pages(1), pages(1)}), Errc::invalid, "GPU");
  Vouch first = must(vouch_for(plot.bytes().first(1)));
  EXPECT_FAILS(vouch_for(plot.bytes()), Errc::busy, "cannot vouch for");
  first = must(vouch_for(plot.bytes().last(1)));
  EXPECT_OK(vouch_for(plot.bytes().first(1))) << "the assignment ended it";
}

TEST(Vouching, AnInheritedVouchDoesNotEndTheChildsOwn) {
  const MappedMemfd arena;
  Vouch inherited = must(vouch_for(arena.plot.bytes()));
  EXPECT_TRUE(in_child([&] {
    auto cache = snapshot_cache();
    EXPECT_FALSE(caches_afresh(cache, arena.page(0)));
    const Vouch own = must(vouch_for(arena.plot.bytes()));
    inherited.reset();
    EXPECT_TRUE(caches_afresh(cache, arena.page(0)));
  }));
}

}  // namespace
}  // namespace pinyard::test

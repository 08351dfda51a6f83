#include "ranges/table.hpp"

#include <gtest/gtest.h>
#include <sys/syscall.h>

#include <atomic>
#include <latch>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "base/sanitizers.hpp"
#include "ranges/fence.hpp"
#include "support/child.hpp"
#include "support/membarrier.hpp"
#include "support/restrictions.hpp"

namespace pinyard::ranges {
namespace {

// A value that counts how many of its kind exist.
using Token = std::shared_ptr<int>;

constexpr Range page(std::size_t number, std::size_t count = 1) {
  return {MiB + number * 4096, MiB + (number + count) * 4096};
}

class Tables : public testing::Test {
 protected:
  long values() const { return token.use_count() - 1; }

  Token token = std::make_shared<int>();
  Table<Token> table;
};

TEST_F(Tables, SpacesAreApart) {
  Table<Space> numbers;
  for (Space space = 0; space < 2000; ++space) numbers.insert(space, page(0, 4), space);
  numbers.retire(7);
  for (Space space = 0; space < 2000; ++space) {
    const Held<Space> found = numbers.find(space, page(1));
    ASSERT_EQ(static_cast<bool>(found), space != 7);
    if (!found) continue;
    EXPECT_EQ(*found, space);
    EXPECT_EQ(found.range(), page(0, 4));
  }
  EXPECT_FALSE(numbers.find(0, page(3, 2)));
}

TEST_F(Tables, ARetiredValueLastsUntilItsLastRelease) {
  Held<Token> inserted = table.insert(0, page(0), token);
  Held<Token> found = table.find(0, page(0));
  table.retire(0, page(0));
  EXPECT_TRUE(found.stale());
  EXPECT_FALSE(table.find(0, page(0)));
  EXPECT_FALSE(table.evict_all(0, page(0)));
  inserted.reset();
  EXPECT_EQ(values(), 1);
  std::jthread([&] { found.reset(); }).join();
  EXPECT_EQ(values(), 0);
  EXPECT_TRUE(table.usage().none());
}

// The slots of a table that has ended serve the next one, but only their own thread lists them.
TEST_F(Tables, AReleaseNeverChangesAnotherThreadsList) {
  const auto second_hold_in = [](Table<Token>& used) {
    used.insert(0, page(0), {});
    const Held<Token> first = used.find(0, page(0));
    return used.find(0, page(0));
  };
  {
    Table<Token> ended;
    second_hold_in(ended);
  }
  void* handle = nullptr;
  std::jthread([&] { handle = second_hold_in(table).untyped().into_handle(); }).join();
  const auto* slot = static_cast<const detail::Slot*>(handle);
  ASSERT_NE(slot->home, nullptr);
  const detail::Slot* const spares = slot->home->spares;
  Hold::from_handle(handle);
  EXPECT_TRUE(slot->is_vacant());
  EXPECT_EQ(slot->home->spares, spares);
}

TEST_F(Tables, ALargerValueSupersedesThoseInsideIt) {
  table.insert(0, page(1), token);
  const Held<Token> held = table.insert(0, page(2), token);
  table.insert(0, page(3, 2), token);
  table.insert(0, page(0, 4), token);
  EXPECT_EQ(values(), 3);
  EXPECT_FALSE(held.stale());
  EXPECT_EQ(table.find(0, page(2)).range(), page(0, 4));
  EXPECT_EQ(table.overlapping(0, page(0, 9)).size(), 2U);
  table.retire(0, page(2));
  EXPECT_TRUE(held.stale());
}

TEST_F(Tables, EvictAllTakesEverythingOrNothing) {
  table.insert(0, page(0), token);
  table.insert(0, page(1), token);
  table.insert(1, page(0), token);
  Held<Token> held = table.find(0, page(1));
  EXPECT_FALSE(table.evict_all(0));
  EXPECT_TRUE(table.find(0, page(0)));
  held.reset();
  EXPECT_TRUE(table.evict_all(0));
  EXPECT_EQ(values(), 1);
}

TEST_F(Tables, TrimSparesWhatIsHeld) {
  std::vector<Held<Token>> held;
  for (std::size_t i = 0; i < 300; ++i) {
    table.insert(0, page(i), token);
    if (i % 3 != 0) held.push_back(table.find(0, page(i)));
  }
  EXPECT_EQ(table.trim({290, SIZE_MAX}).entries, 10U);
  EXPECT_EQ(table.trim({}).entries, 90U);
  held.clear();
  EXPECT_EQ(table.trim({}).bytes, 200U * 4096);
  EXPECT_EQ(values(), 0);
}

TEST_F(Tables, FreezeFailsWhileHeldAndOtherwiseStopsLookups) {
  table.insert(0, page(0), token);
  Held<Token> held = table.find(0, page(0));
  EXPECT_FALSE(table.freeze());
  EXPECT_FALSE(table.freeze());
  EXPECT_TRUE(table.find(0, page(0)));
  held.reset();
  EXPECT_TRUE(table.freeze());
  EXPECT_FALSE(table.find(0, page(0)));
  table.thaw();
  EXPECT_TRUE(table.find(0, page(0)));
}

TEST_F(Tables, ALookupThatWasStalledByAFreezeDoesNotCountAsAHolder) {
  table.insert(0, page(0), token);
  void* handle = table.find(0, page(0)).untyped().into_handle();
  Entry& entry = Hold::entry_of(handle);
  Hold::from_handle(handle).reset();
  ASSERT_TRUE(table.freeze());
  static_cast<detail::Slot*>(handle)->held = &entry;  // announced, but not yet checked
  EXPECT_TRUE(table.evict_all(0));
  EXPECT_EQ(values(), 0);
  Hold::vacate(*static_cast<detail::Slot*>(handle));
}

TEST_F(Tables, AHoldSurvivesEachOfItsForms) {
  Hold counted = table.insert(0, page(0), token).untyped();
  void* counted_handle = std::move(counted).into_handle();
  void* slot_handle = table.find(0, page(0)).untyped().into_handle();
  Entry& reference = table.find(0, page(0)).untyped().into_reference();
  EXPECT_EQ(&Hold::entry_of(counted_handle), &reference);
  EXPECT_EQ(&Hold::entry_of(slot_handle), &reference);
  table.retire(0);
  Hold::from_handle(counted_handle).reset();
  Hold::from_handle(slot_handle).reset();
  EXPECT_EQ(values(), 1);
  detail::drop_reference(reference);
  EXPECT_EQ(values(), 0);
}

TEST_F(Tables, ReleasesRaceWithTheEndOfTheTable) {
  for (int round = 0; round < 300; ++round) {
    std::optional<Table<Token>> passing(std::in_place);
    passing->insert(0, page(0), token);
    std::vector<Held<Token>> held(100);
    for (auto& each : held) each = passing->find(0, page(0));
    std::latch start(2);
    std::jthread releaser([&] {
      start.arrive_and_wait();
      held.clear();
    });
    start.arrive_and_wait();
    passing.reset();
    releaser.join();
    ASSERT_EQ(values(), 0);
  }
}

// Threads find, insert, retire and trim. A value that is destroyed while held reads as null.
void churn_and_check(int rounds) {
  const Token token = std::make_shared<int>();
  Table<Token> table;
  std::atomic<int> dead_while_held = 0;
  const auto work = [&](unsigned seed) {
    std::minstd_rand random(seed);
    std::array<Held<Token>, 3> held;
    for (int round = 0; round < rounds; ++round) {
      const Range range = page(random() % 8);
      Held<Token>& slot = held[random() % held.size()];
      if (slot && *slot != token) ++dead_while_held;
      slot = table.find(0, range);
      if (!slot) slot = table.insert(0, range, token);
      if (slot.range() != range) ++dead_while_held;
      if (random() % 32 == 0) table.retire(0, page(random() % 8));
      if (random() % 32 == 0) table.trim({});
    }
  };
  {
    const std::jthread first(work, 1);
    const std::jthread second(work, 2);
    work(3);
  }
  EXPECT_EQ(dead_while_held, 0);
  table.trim({});
  EXPECT_EQ(token.use_count(), 1);
}

TEST(Fences, ByMembarrier) { churn_and_check(under_sanitizer ? 20'000 : 100'000); }

TEST(Fences, WhereMembarrierIsDenied) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new program, which has not yet chosen
  const auto run = [] {
    test::deny_syscalls({SYS_membarrier}, EPERM);
    churn_and_check(20'000);
    _exit(light_fence_is_free() || HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST(Fences, WhereMembarrierIsDeniedLater) {
  EXPECT_TRUE(test::in_child([] {
    churn_and_check(10);
    test::deny_syscalls({SYS_membarrier}, EPERM);
    cpu_set_t before;
    cpu_set_t after;
    ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
    churn_and_check(1000);
    ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
    EXPECT_TRUE(CPU_EQUAL(&before, &after));
  }));
}

TEST(Fences, WithNoWayLeftToMakeOneNothingThatAThreadMayHoldIsDestroyed) {
  if (!test::membarrier_works()) GTEST_SKIP() << "membarrier is denied here from the start";
  ASSERT_TRUE(light_fence_is_free());
  EXPECT_TRUE(test::in_child([] {
    const Token token = std::make_shared<int>();
    Table<Token> table;
    table.insert(0, page(0), token);
    table.insert(0, page(1), token);
    std::jthread([&] { EXPECT_TRUE(table.find(0, page(0))); }).join();
    test::deny_syscalls({SYS_membarrier, SYS_sched_setaffinity}, EPERM);
    table.retire(0, page(1));
    EXPECT_FALSE(table.find(0, page(1)));
    EXPECT_EQ(table.trim({}).entries, 0U);
    EXPECT_EQ(token.use_count(), 3);
    EXPECT_TRUE(table.find(0, page(0)));
  }));
}

}  // namespace
}  // namespace pinyard::ranges
